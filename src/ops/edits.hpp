#pragma once

#include "ops/selection.hpp"

// The checked arguments of the ops that write by position, as edits to a tensor `x` of at least one dimension.

namespace treadle {

Tensor at_least_vector(const Tensor& x);

Edit scatter_edit(const Tensor& x, int64_t dim, const Tensor& index, const Operand& src, ir::Combine combine);
/// `kind` is that of an index out of range.
Edit slices_edit(const char* name, const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                 ir::Combine combine, ErrorKind kind);

}  // namespace treadle
