#include "treadle/ops/interpolate.hpp"

#include <algorithm>
#include <cmath>

#include "ops/resampling.hpp"
#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

enum class Filter : std::uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos, Area };

struct Mode {
  std::string_view name;
  Filter filter;
  int64_t lowest_rank;
  int64_t highest_rank;

  bool blends() const { return filter == Filter::Linear || filter == Filter::Cubic || filter == Filter::Lanczos; }
};

constexpr Mode kModes[] = {
    {"nearest", Filter::Nearest, 3, 5},  {"nearest-exact", Filter::NearestExact, 3, 5},
    {"linear", Filter::Linear, 3, 3},    {"bilinear", Filter::Linear, 4, 4},
    {"trilinear", Filter::Linear, 5, 5}, {"bicubic", Filter::Cubic, 4, 4},
    {"lanczos", Filter::Lanczos, 4, 4},  {"area", Filter::Area, 3, 5},
};

const Mode& find_mode(std::string_view name, const Tensor& input) {
  for (const Mode& mode : kModes) {
    if (mode.name != name) continue;
    if (input.dim() >= mode.lowest_rank && input.dim() <= mode.highest_rank) return mode;
    fail(ErrorKind::NotImplemented, "mode '{}' does not take the {} dimensions of `input` {}", name, input.dim(),
         input.shape());
  }
  fail(ErrorKind::NotImplemented, "there is no mode '{}'", name);
}

/// How one dimension is resampled.
struct Axis {
  int64_t dim;
  int64_t from;
  int64_t to;
  /// The distance between the result's samples, in the input's.
  double step;

  /// How many of the result's samples each of the input's becomes; 0 unless that is one whole number.
  int64_t whole_factor() const {
    const int64_t factor = to / from;
    return factor > 0 && to % from == 0 && step == 1 / static_cast<double>(factor) ? factor : 0;
  }
  /// The slices of a tensor of `shape` at `positions`. Clamping keeps them in range, so no check has to wait for them.
  Selection samples(const Shape& shape, const Tensor& positions) const {
    return Selection::slices(shape, dim, clamp(positions, 0, from - 1));
  }
};

Tensor take_nearest(const Tensor& x, const Axis& axis, bool exact) {
  if (const int64_t factor = axis.whole_factor()) {
    // Repeating each sample is a broadcast, which needs no indices and whose gradient is a plain sum.
    Shape repeated = x.shape();
    repeated.insert(axis.dim + 1, factor);
    return flatten(expand(unsqueeze(x, axis.dim + 1), repeated), axis.dim, axis.dim + 1);
  }
  const Tensor centres = arange(axis.to, {.dtype = DType::Float32, .device = x.device()}) + (exact ? 0.5 : 0.0);
  return take("IndexSelectBackward0", x, axis.samples(x.shape(), (centres * axis.step).to(DType::Int64)));
}

/// The weight that cubic convolution gives a sample at `distance`, which is at most 2.
Tensor cubic_weight(const Tensor& distance) {
  return where(distance <= 1, near_cubic(distance, kSharp), far_cubic(distance, kSharp));
}

/// One of the neighbours that each of the result's samples is blended from.
struct Tap {
  Tensor positions;
  /// Along the axis, so that they broadcast.
  Tensor weights;
};

/// They have the rank, the dtype and the device of `x`.
SmallVector<Tap, 4> taps_for(const Tensor& x, const Axis& axis, Filter filter, bool align_corners) {
  const bool cubic = filter == Filter::Cubic;
  Tensor source = arange(axis.to, options_like(x));
  if (align_corners) {
    source = source * (static_cast<double>(axis.from - 1) / static_cast<double>(std::max<int64_t>(axis.to - 1, 1)));
  } else {
    source = (source + 0.5) * axis.step - 0.5;
    if (!cubic) source = maximum(source, 0);
  }
  const Tensor below = floor(source);
  Shape along(x.shape().size(), 1);
  along[axis.dim] = axis.to;
  const Tensor fraction = reshape(source - below, along);

  const int reach = cubic ? 2 : 1;
  SmallVector<Tap, 4> taps;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Tensor distance = abs(fraction - offset);
    taps.push_back({below.to(DType::Int64) + offset, cubic ? cubic_weight(distance) : 1 - distance});
  }
  return taps;
}

/// A linear blend by a whole factor. Samples that are `factor` apart have the same weights, and neighbouring sources,
/// so each such phase is a blend of two slices and needs no indices.
Tensor blend_slices(const Tensor& x, const Axis& axis, int64_t factor) {
  Dims amounts(Shape(2 * (x.dim() - axis.dim), 0));
  std::fill(amounts.end() - 2, amounts.end(), 1);
  const Tensor padded = pad(x, amounts, "replicate");
  Tensors phases;
  for (int64_t phase = 0; phase < factor; ++phase) {
    const double source = (static_cast<double>(phase) + 0.5) * axis.step + 0.5;
    const auto below = static_cast<int64_t>(source);
    const double fraction = source - std::floor(source);
    phases.push_back(narrow(padded, axis.dim, below, axis.from) * (1 - fraction) +
                     narrow(padded, axis.dim, below + 1, axis.from) * fraction);
  }
  return flatten(stack(phases, axis.dim + 1), axis.dim, axis.dim + 1);
}

Tensor blend_taps(const Tensor& x, const Axis& axis, Filter filter, bool align_corners) {
  Tensor total;
  for (const auto& [positions, weights] : taps_for(x, axis, filter, align_corners)) {
    const Tensor term = take("IndexSelectBackward0", x, axis.samples(x.shape(), positions)) * weights;
    total = total.defined() ? total + term : term;
  }
  return total;
}

/// Undefined where the device has no primitive for it.
Tensor blend_at_once(const Tensor& x, const Axis& axis, Filter filter, bool align_corners) {
  if (!prim::Composite(Prim::Blend, {x}, {}).is_supported()) return {};
  Tensors positions;
  Tensors weights;
  for (const Tap& tap : taps_for(x, axis, filter, align_corners)) {
    positions.push_back(clamp(tap.positions, 0, axis.from - 1));
    weights.push_back(flatten(tap.weights));
  }
  return blend_whole(x, axis.dim, stack(positions), stack(weights));
}

Tensor blend_values(const Tensor& x, const Axis& axis, Filter filter, bool align_corners) {
  // Fewer elements would not repay the kernels that list the taps.
  constexpr int64_t kFewestElements = 1 << 12;
  if (x.numel() >= kFewestElements) {
    if (Tensor blended = blend_at_once(x, axis, filter, align_corners); blended.defined()) return blended;
  }
  // Each phase is a kernel of its own.
  constexpr int64_t kMostPhases = 8;
  const int64_t factor = filter == Filter::Linear && !align_corners ? axis.whole_factor() : 0;
  return factor > 0 && factor <= kMostPhases ? blend_slices(x, axis, factor)
                                             : blend_taps(x, axis, filter, align_corners);
}

Tensor blend_neighbours(const Tensor& x, const Axis& axis, Filter filter, bool align_corners) {
  const Tensor blended = blend_values(x.detach(), axis, filter, align_corners);
  const auto rule = [axis, filter, align_corners, shape = x.shape()](const Tensor& g) {
    Tensor total = zeros(shape, options_like(g));
    for (const auto& [positions, weights] : taps_for(g, axis, filter, align_corners)) {
      total = put(total, {"IndexAddBackward0", axis.samples(shape, positions), g * weights, ir::Combine::Add});
    }
    return total;
  };
  return Derivative("UpsampleBackward0", blended.detach()).wrt(x, rule);
}

std::vector<Axis> plan_axes(const Tensor& input, const Dims& size, const std::vector<double>& scale_factor,
                            bool recompute) {
  if (size.empty() == scale_factor.empty()) fail(ErrorKind::Value, "give exactly one of `size` and `scale_factor`");
  if (recompute && !size.empty()) fail(ErrorKind::Value, "`recompute_scale_factor` does not apply to a given `size`");
  const std::size_t count = input.dim() - 2;
  const std::size_t given = size.size() + scale_factor.size();
  if (given != 1 && given != count) {
    fail(ErrorKind::Value, "`input` {} has {} dimensions to resample, but `{}` has {} numbers", input.shape(), count,
         size.empty() ? "scale_factor" : "size", given);
  }
  std::vector<Axis> axes;
  for (int64_t dim = 2; dim < input.dim(); ++dim) {
    const std::size_t i = given == 1 ? 0 : dim - 2;
    const auto from = static_cast<double>(input.size(dim));
    const double to = size.empty() ? std::floor(from * scale_factor[i]) : static_cast<double>(size[i]);
    if (from == 0 || !(to >= 1 && to < 0x1p53)) fail("cannot resample dimension {} from size {} to {}", dim, from, to);
    const double step = size.empty() && !recompute ? 1 / scale_factor[i] : from / to;
    axes.push_back({dim, input.size(dim), static_cast<int64_t>(to), step});
  }
  return axes;
}

Tensor average_areas(const Tensor& input, const std::vector<Axis>& axes) {
  if (axes.size() == 3) return adaptive_avg_pool3d(input, {axes[0].to, axes[1].to, axes[2].to});
  if (axes.size() == 2) return adaptive_avg_pool2d(input, {axes[0].to, axes[1].to});
  return squeeze(adaptive_avg_pool2d(unsqueeze(input, 2), {1, axes[0].to}), 2);
}

}  // namespace

Tensor interpolate(const Tensor& input, const Dims& size, const std::vector<double>& scale_factor,
                   std::string_view mode, std::optional<bool> align_corners, std::optional<bool> recompute_scale_factor,
                   bool antialias) {
  TREADLE_OP(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias);
  const Mode& how = find_mode(mode, input);
  if (align_corners && !how.blends()) fail(ErrorKind::Value, "`align_corners` does not apply to mode '{}'", mode);
  const bool blends_images = how.blends() && input.dim() == 4;
  if (antialias && !blends_images) fail(ErrorKind::Value, "`antialias` does not apply to mode '{}'", mode);
  if (how.filter == Filter::Lanczos && (!antialias || align_corners == true)) {
    fail(ErrorKind::Value, "mode 'lanczos' needs `antialias`, and takes no `align_corners`");
  }
  std::vector<Axis> axes = plan_axes(input, size, scale_factor, recompute_scale_factor.value_or(false));
  if (how.filter == Filter::Area) return average_areas(input, axes);
  if (input.dtype() != DType::UInt8 || (how.blends() && !blends_images)) require_floating(input);
  if (blends_images && (antialias || input.dtype() == DType::UInt8)) {
    const Kernel kernel = how.filter == Filter::Linear  ? Kernel::Triangle
                          : how.filter == Filter::Cubic ? Kernel::Cubic
                                                        : Kernel::Lanczos;
    return clone(filter_images(input, {axes[0].to, axes[0].step}, {axes[1].to, axes[1].step}, kernel, antialias,
                               align_corners.value_or(false)),
                 format_of(input));
  }

  Tensor x = how.blends() ? widened(input) : input;
  // The last dimension's samples are taken one by one and the others' in whole rows, so it goes where the tensor is
  // smallest: after the dimensions that shrink, and before those that grow.
  std::ranges::sort(axes, {}, [last = x.dim() - 1](const Axis& axis) {
    const bool goes_first = axis.to < axis.from && axis.dim < last;
    return std::pair(!goes_first, -axis.dim);
  });
  for (const Axis& axis : axes) {
    if (axis.from == axis.to && (axis.step == 1 || how.filter != Filter::Cubic)) continue;
    x = how.blends() ? blend_neighbours(x, axis, how.filter, align_corners.value_or(false))
                     : take_nearest(x, axis, how.filter == Filter::NearestExact);
  }
  return in_format(format_of(input), how.blends() && x.dtype() != input.dtype() ? x.to(input.dtype()) : clone(x));
}

namespace {

const table::Rows kRows{
    table::op<interpolate>("(input, size=None, scale_factor=None, mode='nearest', align_corners=None, "
                           "recompute_scale_factor=None, antialias=False)",
                           kFunctional, "Resamples the dimensions after the batch and the channels."),
};

}  // namespace
}  // namespace treadle
