#pragma once

#include "backends/xla/stablehlo/builder.hpp"
#include "core/base.hpp"
#include "ir/attributes.hpp"

// Strided views of an array's elements in row-major order, at an offset that is known only at run time.

namespace treadle::xla::hlo {

/// Gives the offset, as a scalar of `index_dtype(base.count())`. It is not called if the layout leaves no choice.
using Offset = std::function<Array()>;

Array read_view(const Array& base, const Layout& layout, const Offset& offset);
/// `base`, in any shape, with the view replaced by `source`. The view has no negative stride and no overlap.
Array write_view(const Array& base, const Layout& layout, const Offset& offset, const Array& source);

/// For each of the `starts`, the `length` elements of `base` from there on: [starts, length].
Array gather_runs(const Array& base, const Array& starts, int64_t length);
/// Flat `base` with the rows of `runs` combined into it at `starts`. A run past the end is dropped.
Array scatter_runs(const Array& base, const Array& starts, const Array& runs, ir::Combine how);

}  // namespace treadle::xla::hlo
