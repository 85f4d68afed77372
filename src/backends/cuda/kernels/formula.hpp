#pragma once

#include <string>
#include <string_view>

#include "ir/primitive.hpp"
#include "treadle/dtype.hpp"

namespace treadle::cuda {

/// The CUDA expression for an elementwise primitive whose first operand has the dtype `from` and whose result has `to`.
/// In it {0}, {1} and {2} stand for the operands, {3} for the position, {4} for whether the element exists, and {5}
/// for the id of its fault.
std::string formula(ir::Prim prim, DType from, DType to);

/// The class in kernels/prelude.cuh that combines the values of a reduction or a scan.
std::string combiner(ir::Prim prim, DType dtype);

}  // namespace treadle::cuda
