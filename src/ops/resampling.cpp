#include "ops/resampling.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/selection.hpp"
#include "ops/support.hpp"

namespace treadle {
namespace {

int radius_of(Kernel kernel) { return kernel == Kernel::Triangle ? 1 : kernel == Kernel::Cubic ? 2 : 3; }

double weight_at(Kernel kernel, double distance, double slope) {
  if (distance >= radius_of(kernel)) return 0;
  if (kernel == Kernel::Triangle) return 1 - distance;
  if (kernel == Kernel::Cubic) return distance < 1 ? near_cubic(distance, slope) : far_cubic(distance, slope);
  const double angle = distance * std::numbers::pi;
  return angle == 0 ? 1 : 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
}

/// For each of the result's samples, `taps` of the input's and their weights. They depend on the sizes alone.
struct Filter {
  Filter(int64_t from, Resize to, Kernel kernel, bool antialias, bool align_corners) {
    if (align_corners) to.step = to.size > 1 ? static_cast<double>(from - 1) / static_cast<double>(to.size - 1) : 0;
    const double width = antialias ? std::max(to.step, 1.0) : 1;
    const double reach = radius_of(kernel) * width;
    taps = static_cast<int64_t>(std::min(std::ceil(2 * reach), static_cast<double>(from)));
    if (to.size > INT32_MAX / taps) fail("cannot filter a size of {} to {}", from, to.size);
    positions.resize(to.size * taps);
    weights.resize(to.size * taps);
    for (int64_t i = 0; i < to.size; ++i) {
      // In the coordinates in which sample j covers [j, j + 1).
      const double middle = static_cast<double>(i) + 0.5;
      const double centre = align_corners && !antialias ? to.step * static_cast<double>(i) + 0.5 : to.step * middle;
      auto begin = static_cast<int64_t>(std::floor(centre - reach + 0.5));
      auto end = static_cast<int64_t>(std::floor(centre + reach + 0.5));
      // Antialiasing leaves out what lies beyond an edge; otherwise the edge goes on.
      if (antialias) begin = std::max<int64_t>(begin, 0), end = std::min(end, from);
      const int64_t first = std::clamp<int64_t>(begin, 0, from - 1);
      const int64_t last = std::clamp<int64_t>(end - 1, first, std::min(first + taps, from) - 1);
      const std::span row(weights.data() + i * taps, taps);
      for (int64_t j = begin; j < end; ++j) {
        const double distance = std::abs(static_cast<double>(j) + 0.5 - centre) / width;
        row[std::clamp(j, first, last) - first] += weight_at(kernel, distance, antialias ? kSmooth : kSharp);
      }
      const double total = std::accumulate(row.begin(), row.end(), 0.0);
      for (int64_t tap = 0; tap < taps; ++tap) {
        positions[i * taps + tap] = std::min(first + tap, last);
        if (antialias && total != 0) row[tap] /= total;
      }
    }
  }

  /// The taps that fill a row up repeat its last sample. They share its weight, since 0 would make an infinity NaN.
  void share_last_weights() {
    for (int64_t end = taps; end <= std::ssize(weights); end += taps) {
      const int64_t repeats = std::count(&positions[end - taps], positions.data() + end, positions[end - 1]);
      std::fill_n(&weights[end - repeats], repeats, weights[end - repeats] / static_cast<double>(repeats));
    }
  }

  /// Makes the weights integers of 16 bits, and returns how many of those lie after the point.
  int make_fixed_point() {
    constexpr int kMostBits = 22;
    const double largest = std::ranges::max(weights);
    int bits = 0;
    while (bits < kMostBits && std::round(std::ldexp(largest, bits + 1)) <= INT16_MAX) ++bits;
    for (double& weight : weights) weight = std::round(std::ldexp(weight, bits));
    return bits;
  }

  /// Blends the rows or the columns of [planes, rows, columns], in `dtype`.
  Tensor blend(const Tensor& x, int64_t dim, DType dtype) const {
    const Shape shape{std::ssize(positions) / taps, taps};
    const Tensor index = t(from_host(positions.data(), shape, DType::Int64, x.device()));
    const Tensor shares = t(from_host(weights.data(), shape, DType::Float64).to(dtype).to(x.device()));
    if (Tensor blended = wants_grad(x) ? Tensor() : blend_whole(x, dim, index, shares); blended.defined())
      return blended;
    // Whole rows are quicker to take than single elements.
    const Tensor upright = contiguous(transpose(x, 1, dim));
    const Tensors rows = unbind(take("IndexSelectBackward0", upright, Selection::slices(upright.shape(), 1, index)), 1);
    Tensor total;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Tensor term = rows[tap].to(dtype) * unsqueeze(select(shares, 0, tap), 1);
      total = total.defined() ? total + term : term;
    }
    return transpose(total, 1, dim);
  }

  int64_t taps;
  std::vector<int64_t> positions;
  std::vector<double> weights;
};

}  // namespace

Tensor blend_whole(const Tensor& x, int64_t dim, const Tensor& positions, const Tensor& weights) {
  const Shape folded{numel(x.shape(), 0, dim), x.size(dim), numel(x.shape(), dim + 1, x.dim())};
  const Tensors operands{prim::reshape(prim::dense(x), folded), prim::dense(positions), prim::dense(weights)};
  const prim::Composite whole(Prim::Blend, operands, {});
  if (!whole.is_supported()) return {};
  Shape shape = x.shape();
  shape[dim] = positions.size(1);
  return prim::reshape(whole.record({{{folded[0], shape[dim], folded[2]}, weights.dtype()}})[0], shape);
}

Tensor filter_images(const Tensor& images, Resize height, Resize width, Kernel kernel, bool antialias,
                     bool align_corners) {
  const bool is_bytes = images.dtype() == DType::UInt8;
  const auto along = [&](int64_t dim, const Tensor& x) {
    const Resize& to = dim == 1 ? height : width;
    if (x.size(dim) == to.size) return x;
    Filter filter(x.size(dim), to, kernel, antialias, align_corners);
    if (!is_bytes) {
      filter.share_last_weights();
      return filter.blend(x, dim, x.dtype());
    }
    const int64_t one = int64_t{1} << filter.make_fixed_point();
    const Tensor scaled = clamp(filter.blend(x, dim, DType::Int32) + one / 2, 0, 256 * one - 1);
    // A float32 would round some sums up, so the bits after the point go first.
    return ((scaled & -one).to(DType::Float32) * (1 / static_cast<double>(one))).to(DType::UInt8);
  };
  const Tensor planes = flatten(widened(images), 0, 1);
  // The width needs two transpositions, so it goes where the image is smaller, unless rounding fixes the order.
  const Tensor resized =
      is_bytes || height.size > images.size(2) ? along(1, along(2, planes)) : along(2, along(1, planes));
  return unflatten(resized.to(images.dtype()), 0, {images.size(0), images.size(1)});
}

}  // namespace treadle
