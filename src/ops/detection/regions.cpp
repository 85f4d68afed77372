#include <algorithm>
#include <cmath>

#include "ops/support.hpp"
#include "treadle/ops/detection.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"

// Pooling over regions. The host works out which pixels each bin takes, one axis at a time, and the device then moves
// whole rows of channels.

namespace treadle {
namespace {

/// Beyond this, float32 no longer tells pixels apart.
constexpr double kFarthest = 1 << 24;
/// Of the bins of a region along one axis, and of the samples in one.
constexpr int64_t kMostParts = 1 << 12;

struct Tap {
  int64_t position;
  double weight;
};
/// What one bin takes along one axis, in rising order.
using Taps = std::vector<Tap>;

struct Region {
  int64_t image;
  std::vector<Taps> rows, columns;
};

/// A box along one axis, in pixels. It has the precision of the input, which decides where its ends round to.
template <class Real>
struct Span {
  Real start, end;
  int64_t bins;
  /// Of the image.
  int64_t size;
};

void add_tap(Taps& taps, int64_t position, double weight) {
  const auto same = std::find_if(taps.rbegin(), taps.rend(), [&](const Tap& tap) { return tap.position <= position; });
  if (same != taps.rend() && same->position == position) {
    same->weight += weight;
  } else {
    taps.insert(same.base(), {position, weight});
  }
}

template <class Real>
std::vector<Taps> sampled_bins(const Span<Real>& span, int64_t sampling_ratio, bool aligned) {
  if (sampling_ratio > kMostParts) fail("`sampling_ratio` must be at most {}, not {}", kMostParts, sampling_ratio);
  const Real shift = aligned ? 0.5 : 0;
  const Real start = span.start - shift;
  const Real length = aligned ? span.end - shift - start : std::max<Real>(span.end - start, 1);
  const Real step = length / static_cast<Real>(span.bins);
  const auto samples = sampling_ratio > 0 ? sampling_ratio : static_cast<int64_t>(std::ceil(step));
  const auto count = static_cast<Real>(samples);
  std::vector<Taps> bins(span.bins);
  for (int64_t bin = 0; bin < span.bins; ++bin) {
    for (int64_t sample = 0; sample < samples; ++sample) {
      const Real place = start + static_cast<Real>(bin) * step + (static_cast<Real>(sample) + Real(0.5)) * step / count;
      if (place < -1 || place > static_cast<Real>(span.size)) continue;
      const double inside = std::clamp<double>(place, 0, static_cast<double>(span.size - 1));
      const auto below = static_cast<int64_t>(inside);
      const double fraction = inside - std::floor(inside);
      add_tap(bins[bin], below, (1 - fraction) / count);
      add_tap(bins[bin], std::min(below + 1, span.size - 1), fraction / count);
    }
  }
  return bins;
}

/// Bins of whole pixels, which may overlap. The span's end is rounded, and is a part of it if `is_closed`; if not,
/// neither is the image's last pixel.
template <class Real>
std::vector<Taps> whole_bins(const Span<Real>& span, bool is_closed) {
  const Real start = std::round(span.start);
  const Real step = std::max<Real>(std::round(span.end) - start + is_closed, 1) / static_cast<Real>(span.bins);
  const auto pixel = [&](Real offset) {
    return std::clamp<int64_t>(static_cast<int64_t>(start + offset), 0, span.size - !is_closed);
  };
  std::vector<Taps> bins(span.bins);
  for (int64_t bin = 0; bin < span.bins; ++bin) {
    const int64_t first = pixel(std::floor(static_cast<Real>(bin) * step));
    const int64_t end = pixel(std::ceil(static_cast<Real>(bin + 1) * step));
    for (int64_t position = first; position < end; ++position)
      bins[bin].push_back({position, 1 / static_cast<double>(end - first)});
  }
  return bins;
}

struct Pooling {
  const Tensor& input;
  const Tensor& rois;
  double scale;
  int64_t height, width;

  void check() const {
    require_floating(input);
    require_floating(rois, "rois");
    if (input.dim() != 4 || input.size(2) == 0 || input.size(3) == 0)
      fail("`input` must be [N, C, H, W] with at least one pixel, not {}", input.shape());
    if (rois.dim() != 2 || rois.size(1) != 5) fail("`rois` must be [K, 5], not {}", rois.shape());
    if (std::min(height, width) < 1 || std::max(height, width) > kMostParts)
      fail("the pooled height and width must be from 1 to {}, not {} and {}", kMostParts, height, width);
  }

  /// `divide` gives the bins of a `Span`.
  template <class Divide>
  std::vector<Region> regions(const Divide& divide) const {
    check();
    return input.dtype() == DType::Float64 ? regions_in<double>(divide) : regions_in<float>(divide);
  }

  template <class Real, class Divide>
  std::vector<Region> regions_in(const Divide& divide) const {
    const std::vector<Real> numbers = rois.detach().to_vector<Real>();
    std::vector<Region> found;
    for (std::size_t row = 0; row < numbers.size(); row += 5) {
      const Real image = numbers[row];
      if (!(image >= 0 && image < static_cast<Real>(input.size(0))))
        fail("region {} is in image {}, but `input` has {}", row / 5, image, input.size(0));
      const auto pixels = [&](std::size_t column) {
        const Real place = numbers[row + column] * static_cast<Real>(scale);
        if (!(std::abs(place) <= kFarthest)) fail("region {} has a corner at {}, which is no pixel", row / 5, place);
        return place;
      };
      found.push_back({static_cast<int64_t>(image), divide(Span<Real>{pixels(2), pixels(4), height, input.size(2)}),
                       divide(Span<Real>{pixels(1), pixels(3), width, input.size(3)})});
    }
    return found;
  }

  /// `input` as rows of channels, in the order of image, plane, y and x. With several planes, each bin has its own.
  Tensor pixel_rows(int64_t planes) const {
    if (input.size(1) % planes) fail("the {} channels of `input` do not divide into {} bins", input.size(1), planes);
    return flatten(movedim(unflatten(widened(input), 1, {input.size(1) / planes, planes}), {1}, {-1}), 0, 3);
  }

  /// Calls `visit(bin, row of pixel_rows, weight)` for all that a region takes.
  template <class Visit>
  void for_each_tap(const Region& region, int64_t planes, const Visit& visit) const {
    for (int64_t bin = 0; bin < height * width; ++bin) {
      const int64_t top = (region.image * planes + bin % planes) * input.size(2);
      for (const Tap& y : region.rows[bin / width]) {
        for (const Tap& x : region.columns[bin % width])
          visit(bin, (top + y.position) * input.size(3) + x.position, y.weight * x.weight);
      }
    }
  }

  /// From a row of channels for each bin of each region.
  Tensor result(const Tensor& rows) const {
    return contiguous(movedim(unflatten(rows, 0, {rois.size(0), height, width}), {-1}, {1})).to(input.dtype());
  }
};

/// The product of a sparse matrix of `count` rows with `x`. Its entries are `weights`, at `targets` and `sources`.
Tensor blend(const Tensor& x, const Tensor& sources, const Tensor& targets, const Tensor& weights, int64_t count) {
  constexpr int64_t kElementsAtOnce = 1 << 20;
  const int64_t step = kElementsAtOnce / std::max<int64_t>(x.size(1), 1) + 1;
  Tensor total = zeros({count, x.size(1)}, options_like(x));
  const Tensor rows = contiguous(x.detach());
  for (int64_t start = 0; start < sources.size(0); start += step) {
    const auto part = [&](const Tensor& list) { return slice(list, 0, start, start + step); };
    total = index_add(total, 0, part(targets), index_select(rows, 0, part(sources)) * unsqueeze(part(weights), 1));
  }
  const auto transposed = [count = x.size(0)](const Tensor& g, const Tensor& from, const Tensor& to,
                                              const Tensor& entries) { return blend(g, to, from, entries, count); };
  return Derivative("IndexAddBackward0", total).wrt(x, transposed, sources, targets, weights);
}

Tensor weighted_sums(const Pooling& pooling, const std::vector<Region>& regions, int64_t planes) {
  const Tensor rows = pooling.pixel_rows(planes);
  std::vector<int64_t> sources, targets;
  std::vector<double> weights;
  int64_t bins = 0;
  for (const Region& region : regions) {
    pooling.for_each_tap(region, planes, [&](int64_t bin, int64_t row, double weight) {
      sources.push_back(row);
      targets.push_back(bins + bin);
      weights.push_back(weight);
    });
    bins += pooling.height * pooling.width;
  }
  const TensorOptions there{.device = rows.device()};
  return pooling.result(blend(rows, tensor(sources, {}, there), tensor(targets, {}, there),
                              tensor(weights, {}, options_like(rows)), bins));
}

/// For each bin and channel of a region, the row with the first of its largest values. An empty bin gets the last row.
Tensor largest_rows(const Pooling& pooling, const Region& region, const Tensor& rows) {
  std::vector<std::vector<int64_t>> bins(pooling.height * pooling.width);
  pooling.for_each_tap(region, 1, [&](int64_t bin, int64_t row, double /*weight*/) { bins[bin].push_back(row); });
  std::size_t widest = 1;
  for (const auto& bin : bins) widest = std::max(widest, bin.size());
  std::vector<int64_t> padded;
  for (auto& bin : bins) {
    bin.resize(widest, bin.empty() ? rows.size(0) - 1 : bin.back());
    padded.insert(padded.end(), bin.begin(), bin.end());
  }
  const Shape shape{std::ssize(bins), static_cast<int64_t>(widest)};
  const Tensor candidates = tensor(padded, shape, {.device = rows.device()});
  return gather(candidates, 1, argmax(index(rows, {candidates}), 1));
}

}  // namespace

Tensor roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                 int64_t pooled_width, int64_t sampling_ratio, bool aligned) {
  TREADLE_OP(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned);
  const Pooling pooling{input, rois, spatial_scale, pooled_height, pooled_width};
  const auto divide = [&](const auto& span) { return sampled_bins(span, sampling_ratio, aligned); };
  return weighted_sums(pooling, pooling.regions(divide), 1);
}

Tensor ps_roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                    int64_t pooled_width, int64_t sampling_ratio) {
  TREADLE_OP(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio);
  const Pooling pooling{input, rois, spatial_scale, pooled_height, pooled_width};
  const auto divide = [&](const auto& span) { return sampled_bins(span, sampling_ratio, /*aligned=*/true); };
  const auto regions = pooling.regions(divide);
  return weighted_sums(pooling, regions, pooled_height * pooled_width);
}

Tensor ps_roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                   int64_t pooled_width) {
  TREADLE_OP(input, rois, spatial_scale, pooled_height, pooled_width);
  const Pooling pooling{input, rois, spatial_scale, pooled_height, pooled_width};
  const auto divide = [](const auto& span) { return whole_bins(span, /*is_closed=*/false); };
  const auto regions = pooling.regions(divide);
  return weighted_sums(pooling, regions, pooled_height * pooled_width);
}

Tensor roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                int64_t pooled_width) {
  TREADLE_OP(input, rois, spatial_scale, pooled_height, pooled_width);
  const Pooling pooling{input, rois, spatial_scale, pooled_height, pooled_width};
  const auto regions = pooling.regions([](const auto& span) { return whole_bins(span, /*is_closed=*/true); });
  const Tensor pixels = pooling.pixel_rows(1);
  const Tensor rows = cat({pixels, zeros({1, input.size(1)}, options_like(pixels))});
  Tensors chosen{zeros({0, input.size(1)}, {.dtype = DType::Int64, .device = input.device()})};
  for (const Region& region : regions) chosen.push_back(largest_rows(pooling, region, rows.detach()));
  return pooling.result(gather(rows, 0, cat(chosen)));
}

namespace {

const table::Rows kRows{
    table::op<roi_align>("(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned)", kPrivate,
                         "The means of bilinear samples in the bins of regions."),
    table::op<ps_roi_align>("(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio)", kPrivate,
                            "As roi_align, with channels of its own for each bin."),
    table::op<roi_pool>("(input, rois, spatial_scale, pooled_height, pooled_width)", kPrivate,
                        "The largest pixels in the bins of regions."),
    table::op<ps_roi_pool>("(input, rois, spatial_scale, pooled_height, pooled_width)", kPrivate,
                           "The means of the bins of regions, with channels of its own for each bin."),
};

}  // namespace
}  // namespace treadle
