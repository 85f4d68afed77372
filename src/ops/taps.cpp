#include "ops/taps.hpp"

#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

Tensor window_view(const Tensor& padded, int64_t dim, const Taps& taps) {
  return slice(unfold(padded, dim, taps.span(), taps.stride), -1, {}, {}, taps.dilation);
}

}  // namespace

Dims per_dimension(const Dims& values, std::string_view name, int64_t rank, int64_t least) {
  if (values.size() != 1 && std::ssize(values) != rank) {
    fail("`{}` must be one integer or {}, but it is {}", name, rank, values);
  }
  for (const int64_t value : values) {
    if (value < least || value > kMaxWindowValue) {
      fail("`{}` must be from {} to {}, but it is {}", name, least, kMaxWindowValue, values);
    }
  }
  return values.size() == 1 ? Dims(Shape(rank, values[0])) : values;
}

int64_t Taps::count_in(int64_t length) const {
  const int64_t padded = length + 2 * padding;
  if (padded < span()) fail("the kernel spans {}, which is more than the padded size {}", span(), padded);
  return (padded - span()) / stride + 1;
}

Tensor windows_of(const Tensor& x, int64_t dim, const Taps& taps) {
  const int64_t length = x.size(dim);
  taps.count_in(length);
  Dims amounts(Shape(2 * (x.dim() - dim), 0));
  std::fill(amounts.end() - 2, amounts.end(), taps.padding);
  const Tensor padded = taps.padding > 0 ? pad(x.detach(), amounts) : x.detach();
  return Derivative("Im2ColBackward0", window_view(padded, dim, taps).detach()).wrt(x, [=](const Tensor& g) {
    return overlap_add(g, dim, taps, length);
  });
}

Tensor overlap_add(const Tensor& windows, int64_t dim, const Taps& taps, int64_t length) {
  const Tensor parts = widened(windows.detach());
  Shape shape(parts.shape().begin(), parts.shape().end() - 1);
  shape[dim] = length + 2 * taps.padding;
  const Tensor total = zeros(shape, options_like(parts));
  const Tensor places = window_view(total, dim, taps);
  // This many neighbouring taps of all the windows lie apart, and so are added at once.
  const int64_t at_once = parts.size(dim) == 1 ? taps.size : ceil_div(taps.stride, taps.dilation);
  for (int64_t first = 0; first < taps.size; first += at_once) {
    const Tensor place = slice(places, -1, first, first + at_once);
    const Tensor part = slice(parts, -1, first, first + at_once);
    prim::write(place, first == 0 ? part : place + part);
  }
  const Tensor inside = narrow(total, dim, taps.padding, length).to(windows.dtype());
  return Derivative("Col2ImBackward0", inside.detach()).wrt(windows, [=](const Tensor& g) {
    return windows_of(g, dim, taps);
  });
}

}  // namespace treadle
