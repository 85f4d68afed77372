// Sampling images and volumes at any points. Pixels are fetched as the rows of a table.

#include "ops/resampling.hpp"
#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "treadle/ops/images.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

// In the order of the numbers that `grid_sampler` takes.
enum class Mode : std::uint8_t { Bilinear, Nearest, Bicubic };
enum class Padding : std::uint8_t { Zeros, Border, Reflection };
using Names = std::array<std::string_view, 3>;
constexpr Names kModes{"bilinear", "nearest", "bicubic"};
constexpr Names kPaddings{"zeros", "border", "reflection"};

template <class Choice>
Choice chosen(const Names& names, std::string_view parameter, std::string_view name) {
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail(ErrorKind::Value, "`{}` must be '{}', '{}' or '{}', not '{}'", parameter, names[0], names[1], names[2], name);
  }
  return static_cast<Choice>(found - names.begin());
}

/// A pixel beside each point, as far as the dimensions so far say.
struct Neighbour {
  Tensor row;
  Tensor weight;
  Tensor is_inside;
};
using Neighbours = std::vector<Neighbour>;

/// One spatial dimension of the input.
struct Axis {
  int64_t size;
  Padding padding;
  bool align_corners;

  Tensor in_pixels(const Tensor& x) const {
    return align_corners ? (x + 1) * (static_cast<double>(size - 1) / 2)
                         : (x + 1) * (static_cast<double>(size) / 2) - 0.5;
  }

  Tensor reflected(const Tensor& x) const {
    const double start = align_corners ? 0 : -0.5;
    const int64_t period = 2 * (align_corners ? size - 1 : size);
    if (period == 0) return x;
    const Tensor turn = fmod(abs(x - start), period);
    return minimum(turn, period - turn) + start;
  }

  /// Where the padding takes the pixels beyond the edges from. There is no gradient on an edge either.
  Tensor padded(const Tensor& x) const {
    if (padding == Padding::Zeros) return x;
    const Tensor within = padding == Padding::Reflection ? reflected(x) : x;
    return where(within > 0, where(within < size - 1, within, size - 1), 0);
  }

  Neighbour at(const Tensor& position, const Tensor& weight) const {
    const Tensor is_inside = (position >= 0) & (position < size);
    return {where(is_inside, position, 0).to(DType::Int64), weight, is_inside};
  }

  Neighbours neighbours(const Tensor& coordinate, Mode mode) const {
    const Tensor x = mode == Mode::Bicubic ? in_pixels(coordinate) : padded(in_pixels(coordinate));
    if (mode == Mode::Nearest) {
      const auto flat = [](const Tensor& g) { return zeros_like(g); };
      return {at(round(x.detach()), Derivative("RoundBackward0", ones_like(x)).wrt(x, flat))};
    }
    const Tensor below = floor(x.detach());
    const Tensor fraction = x - below;
    if (mode == Mode::Bilinear) return {at(below, 1 - fraction), at(below + 1, fraction)};
    Neighbours four;
    for (int offset = -1; offset <= 2; ++offset) {
      const Tensor distance = offset > 0 ? offset - fraction : fraction - offset;
      const Tensor weight = offset == 0 || offset == 1 ? near_cubic(distance, kSharp) : far_cubic(distance, kSharp);
      four.push_back(at(padded(below + offset), weight));
    }
    return four;
  }
};

/// `pixels` is [count, channels] or [count]. What lies outside is fetched from a further row of zeros.
Tensor blend(const Tensor& pixels, const Neighbours& corners) {
  const Tensor table = pad(pixels, pixels.dim() == 1 ? Dims{0, 1} : Dims{0, 0, 0, 1});
  Tensor total;
  for (const Neighbour& corner : corners) {
    const Tensor values = take("IndexSelectBackward0", table, Selection::slices(table.shape(), 0, corner.row));
    const Tensor term = values * (pixels.dim() == 1 ? corner.weight : unsqueeze(corner.weight, -1));
    total = total.defined() ? total + term : term;
  }
  return total;
}

Tensor blend_channels(const Tensor& input, const Neighbours& corners) {
  // Fewer channels than this fill no vector, and go one by one.
  constexpr int64_t kWide = 8;
  if (input.size(1) >= kWide || input.size(1) == 0)
    return movedim(blend(flatten(movedim(input, 1, -1), 0, -2), corners), -1, 1);
  Tensors planes = unbind(input, 1);
  for (Tensor& plane : planes) plane = blend(flatten(plane), corners);
  return stack(planes, 1);
}

/// By `Prim::Sample`, which has no derivative. Undefined where the device does not support that.
Tensor sampled_whole(const Tensor& images, const Tensors& coordinates, Padding padding, bool align_corners) {
  const auto along = [&](int64_t dim) {
    const Axis axis{images.size(2 + dim), padding, align_corners};
    return contiguous(flatten(axis.padded(axis.in_pixels(coordinates[1 - dim])), 1));
  };
  const Tensors operands{contiguous(widened(images)), along(0), along(1)};
  const prim::Composite whole(Prim::Sample, operands, {});
  if (!whole.is_supported()) return {};
  const Tensor samples =
      whole.record({{{images.size(0), images.size(1), operands[1].size(1)}, operands[0].dtype()}})[0];
  return view(samples, {images.size(0), images.size(1), coordinates[0].size(1), coordinates[0].size(2)});
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode, std::string_view padding_mode,
                   std::optional<bool> align_corners) {
  TREADLE_OP(input, grid, mode, padding_mode, align_corners);
  const auto how = chosen<Mode>(kModes, "mode", mode);
  const auto padding = chosen<Padding>(kPaddings, "padding_mode", padding_mode);
  const int64_t rank = input.dim() - 2;
  if ((rank != 2 && rank != 3) || grid.dim() != input.dim() || grid.size(0) != input.size(0) || grid.size(-1) != rank) {
    fail(
        "`input` and `grid` must be [N, C, H, W] and [N, h, w, 2], or [N, C, D, H, W] and [N, d, h, w, 3], not {} and "
        "{}",
        input.shape(), grid.shape());
  }
  if (numel(input.shape(), 2, input.dim()) == 0) fail("`input` {} has an empty spatial dimension", input.shape());
  if (rank == 3 && how == Mode::Bicubic) fail("the mode 'bicubic' takes only images, but `input` is {}", input.shape());
  require_floating(input);
  require_same_dtype(input, "input", grid, "grid");
  prim::common_device({input, grid});

  const Tensors coordinates = unbind(widened(grid), -1);
  if (rank == 2 && how == Mode::Bilinear && !wants_grad(input) && !wants_grad(grid)) {
    const Tensor samples = sampled_whole(input, coordinates, padding, align_corners.value_or(false));
    if (samples.defined()) return samples.to(input.dtype());
  }
  Neighbours corners{{positions_along(coordinates[0], 0), {}, {}}};
  for (int64_t dim = 0; dim < rank; ++dim) {
    const Axis axis{input.size(2 + dim), padding, align_corners.value_or(false)};
    Neighbours more;
    for (const Neighbour& next : axis.neighbours(coordinates[rank - 1 - dim], how)) {
      for (const Neighbour& corner : corners) {
        more.push_back({corner.row * axis.size + next.row, dim == 0 ? next.weight : corner.weight * next.weight,
                        dim == 0 ? next.is_inside : corner.is_inside & next.is_inside});
      }
    }
    corners = std::move(more);
  }
  const int64_t outside = input.size(0) * numel(input.shape(), 2, input.dim());
  for (Neighbour& corner : corners) corner.row = where(corner.is_inside, corner.row, outside);
  return named(rank == 2 ? "GridSampler2DBackward0" : "GridSampler3DBackward0",
               contiguous(blend_channels(widened(input), corners).to(input.dtype())));
}

Tensor affine_grid(const Tensor& theta, const Dims& size, std::optional<bool> align_corners) {
  TREADLE_OP(theta, size, align_corners);
  if (!is_floating(theta.dtype())) fail(ErrorKind::Value, "`theta` must be floating, not {}", theta.dtype());
  const int64_t rank = std::ssize(size) - 2;
  if (rank != 2 && rank != 3) fail(ErrorKind::NotImplemented, "`size` must have 4 or 5 sizes, but is {}", size);
  if (theta.shape() != Shape{size[0], rank, rank + 1}) {
    fail(ErrorKind::Value, "`theta` must be {} for the `size` {}, not {}", Shape{size[0], rank, rank + 1}, size,
         theta.shape());
  }
  if (std::ranges::min(size) <= 0) fail(ErrorKind::Value, "`size` must be positive, but is {}", size);
  check_shape(size);

  Shape apart(size.size(), 1);
  apart[0] = size[0];
  apart.back() = rank;
  const Tensors columns = unbind(widened(theta), -1);
  Tensor grid = reshape(columns[rank], apart);
  for (int64_t dim = 0; dim < rank; ++dim) {
    const int64_t count = size[2 + dim];
    const int64_t steps = align_corners.value_or(false) ? std::max<int64_t>(count - 1, 1) : count;
    Shape along(rank + 1 - dim, 1);
    along[0] = count;
    const Tensor centres = (arange(count, options_like(grid)) * 2 - (count - 1)) / steps;
    grid = grid + reshape(centres, along) * reshape(columns[rank - 1 - dim], apart);
  }
  return named("AffineGridGeneratorBackward0", rounded(std::move(grid), theta.dtype()));
}

namespace {

/// With a `kRank` of 0, for both.
template <int kRank>
Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding_mode, bool align_corners) {
  if (kRank > 0 && input.dim() != kRank + 2) fail("`input` must have {} dimensions, not {}", kRank + 2, input.shape());
  if (mode < 0 || mode > 2 || padding_mode < 0 || padding_mode > 2) {
    fail("the modes must be 0, 1 or 2, but are {} and {}", mode, padding_mode);
  }
  return grid_sample(input, grid, kModes[mode], kPaddings[padding_mode], align_corners);
}

constexpr const char* kByNumber = "grid_sample, with its modes by number.";

const table::Rows kRows{
    table::op<grid_sample>("(input, grid, mode='bilinear', padding_mode='zeros', align_corners=None)",
                           kFunctional | kFullPrecision, "Samples images or volumes at points from -1 to 1."),
    table::op<affine_grid>("(theta, size, align_corners=None)", kFunctional,
                           "The grid that makes grid_sample apply the affine maps theta."),
    table::op<grid_sampler<0>>("grid_sampler(input, grid, interpolation_mode, padding_mode, align_corners)",
                               kFunction | kFullPrecision, kByNumber),
    table::op<grid_sampler<2>>("grid_sampler_2d(input, grid, interpolation_mode, padding_mode, align_corners)",
                               kFunction | kFullPrecision, kByNumber),
    table::op<grid_sampler<3>>("grid_sampler_3d(input, grid, interpolation_mode, padding_mode, align_corners)",
                               kFunction | kFullPrecision, kByNumber),
};

}  // namespace
}  // namespace treadle
