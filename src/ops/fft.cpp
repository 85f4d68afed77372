#include "treadle/ops/fft.hpp"

#include <cmath>

#include "ops/options.hpp"
#include "ops/support.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle::fft {
namespace {

enum class Direction : std::uint8_t { Forward, Backward };
using enum Direction;

Tensor record(Prim prim, const Tensor& x, int64_t dim, int64_t length, Direction direction = Forward) {
  const DType dtype = prim == Prim::InverseRealFft ? real_dtype(x.dtype()) : complex_dtype(x.dtype());
  Shape shape = x.shape();
  shape[dim] = prim == Prim::RealFft ? length / 2 + 1 : length;
  check_shape(shape);
  if (x.numel() == 0) return prim::empty(shape, dtype, x.device());
  const ir::Fold fold{numel(shape, 0, dim), length, numel(shape, dim + 1, x.dim())};
  ir::Attributes attributes = fold.attributes();
  if (prim == Prim::Fft) attributes.push_back(direction == Backward ? 1 : 0);
  const Tensor lines = prim::reshape(x, {fold.outer, x.shape()[dim], fold.inner});
  return prim::reshape(prim::call(prim, {lines}, {{{fold.outer, shape[dim], fold.inner}, dtype}}, attributes)[0],
                       shape);
}

/// Part by part, since a complex product would turn an infinity into NaN.
Tensor scaled(const Tensor& x, const Operand& factor) {
  if (!factor.is_tensor() && factor.scalar().equals(1)) return x;
  return is_complex(x.dtype()) ? on_parts(x, [&](const Tensor& part) { return part * factor; }) : x * factor;
}

/// For each term of `half`, how many it stands for in the whole spectrum.
Tensor multiplicity(const Tensor& half, int64_t dim, int64_t length) {
  const Tensor frequency = positions_along(half, dim);
  return where((frequency == 0) | (2 * frequency == length), 1, 2).to(real_dtype(half.dtype()));
}

// The three unscaled transforms along one wrapped dimension.

Tensor complex_transform(const Tensor& z, int64_t dim, Direction direction) {
  return Derivative("FftC2CBackward0", record(Prim::Fft, z, dim, z.shape()[dim], direction))
      .wrt(z, [=](const Tensor& g) { return complex_transform(g, dim, direction == Forward ? Backward : Forward); });
}

Tensor from_half(const Tensor& half, int64_t dim, int64_t length);

Tensor to_half(const Tensor& x, int64_t dim) {
  const int64_t length = x.shape()[dim];
  return Derivative("FftR2CBackward0", record(Prim::RealFft, x, dim, length)).wrt(x, [=](const Tensor& g) {
    return from_half(scaled(g, 1 / multiplicity(g, dim, length)), dim, length);
  });
}

Tensor from_half(const Tensor& half, int64_t dim, int64_t length) {
  return Derivative("FftC2RBackward0", record(Prim::InverseRealFft, half, dim, length)).wrt(half, [=](const Tensor& g) {
    const Tensor terms = to_half(g, dim);
    return scaled(terms, multiplicity(terms, dim, length));
  });
}

Tensor resized(const Tensor& x, int64_t dim, int64_t length) {
  if (x.shape()[dim] >= length) return x.shape()[dim] == length ? x : narrow(x, dim, 0, length);
  Shape gap = x.shape();
  gap[dim] = length - gap[dim];
  return cat({x, zeros(gap, options_like(x))}, dim);
}

/// What lies along the last of the transformed dimensions.
enum class Last : std::uint8_t { Whole, Half };

/// The checked arguments of a transform.
struct Request {
  Request(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, Last last) : signal(input) {
    if (is_half(input.dtype()) || is_float8(input.dtype()))
      fail(ErrorKind::NotImplemented, "{} is not supported; convert the tensor with .float() first", input.dtype());
    if (input.dim() == 0 && dim && !dim->empty()) fail(ErrorKind::Index, "a tensor of no dimensions has no transform");
    const int64_t count = dim ? std::ssize(*dim) : (s ? std::ssize(*s) : input.dim());
    if (s && std::ssize(*s) != count) fail("`s` is {} and `dim` is {}; they must have the same length", *s, *dim);
    if (!dim && count > input.dim()) fail("`s` is {}, but the shape is only {}", *s, input.shape());
    signal = input.to(floating_dtype(input.dtype()));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t d = dim ? wrap_dim((*dim)[i], input.dim()) : input.dim() - count + i;
      if (std::ranges::count(dims, d) > 0) fail("dimension {} is named twice", d);
      const bool is_halved = last == Last::Half && i + 1 == count;
      const int64_t length = s && (*s)[i] != -1 ? (*s)[i] : (is_halved ? 2 * (input.size(d) - 1) : input.size(d));
      if (length < 1) fail("a transform needs at least 1 point, but dimension {} would have {}", d, length);
      signal = resized(signal, d, is_halved ? length / 2 + 1 : length);
      dims.push_back(d);
      lengths.push_back(length);
    }
  }

  double scale(std::string_view norm, Direction direction) const {
    const auto points = static_cast<double>(numel(lengths));
    if (norm == "ortho") return 1 / std::sqrt(points);
    if (!norm.empty() && norm != "forward" && norm != "backward")
      fail("`norm` must be 'backward', 'forward' or 'ortho', but is '{}'", norm);
    return (norm == "forward") == (direction == Forward) ? 1 / points : 1;
  }

  /// Takes the last dimension, which is the real one, out of `dims`.
  int64_t take_last() {
    if (dims.empty()) fail("there must be a dimension to transform");
    const int64_t last = dims.back();
    dims.pop_back();
    return last;
  }

  Tensor over_dims(const Tensor& x, Direction direction) const {
    Tensor z = x.to(complex_dtype(x.dtype()));
    for (const int64_t d : dims) z = complex_transform(z, d, direction);
    return z;
  }

  Tensor signal;
  Dims dims;
  Shape lengths;
};

Tensor of_complex(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm,
                  Direction direction) {
  const Request request(input, s, dim, Last::Whole);
  const double scale = request.scale(norm, direction);
  const Tensor result = request.over_dims(request.signal, direction);
  return request.dims.empty() ? clone(result) : scaled(result, scale);
}

Tensor of_real(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm,
               Direction direction) {
  if (is_complex(input.dtype())) fail("expects a real tensor, not {}", input.dtype());
  Request request(input, s, dim, Last::Whole);
  const Tensor half = to_half(scaled(request.signal, request.scale(norm, direction)), request.take_last());
  const Tensor result = request.over_dims(half, Forward);
  return direction == Forward ? result : conj(result);
}

Tensor to_real(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm,
               Direction direction) {
  Request request(input, s, dim, Last::Half);
  const double scale = request.scale(norm, direction);
  const int64_t last = request.take_last();
  const Tensor half = request.over_dims(direction == Forward ? conj(request.signal) : request.signal, Backward);
  return scaled(from_half(half, last, request.lengths.back()), scale);
}

OptionalDims one_length(Length n) {
  if (n && *n < 1) fail("a transform needs at least 1 point, but `n` is {}", *n);
  return n ? OptionalDims(*n) : std::nullopt;
}

Tensor frequencies(const Tensor& cycles, int64_t n, double d, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(default_dtype());
  if (is_integral(dtype)) fail("needs a floating dtype, not {}", dtype);
  const Tensor wide = cycles.to(promote_types(real_dtype(dtype), DType::Float32));
  return with_options((wide * (1 / (static_cast<double>(n) * d))).to(dtype), options);
}

Tensor rolled_by_half(const Tensor& input, const Dims& dim, int64_t way) {
  if (input.dim() == 0) return clone(input);
  const Dims dims = dim.empty() ? wrap_dims({}, input.dim()) : dim;
  Dims shifts;
  for (const int64_t d : dims) shifts.push_back(way * (input.size(d) / 2));
  return roll(input, shifts, dims);
}

}  // namespace

Tensor fft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return of_complex(input, one_length(n), dim, norm, Forward);
}

Tensor ifft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return of_complex(input, one_length(n), dim, norm, Backward);
}

Tensor rfft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return of_real(input, one_length(n), dim, norm, Forward);
}

Tensor irfft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return to_real(input, one_length(n), dim, norm, Backward);
}

Tensor hfft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return to_real(input, one_length(n), dim, norm, Forward);
}

Tensor ihfft(const Tensor& input, Length n, int64_t dim, std::string_view norm) {
  TREADLE_OP(input, n, dim, norm);
  return of_real(input, one_length(n), dim, norm, Backward);
}

Tensor fftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return of_complex(input, s, dim, norm, Forward);
}

Tensor ifftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return of_complex(input, s, dim, norm, Backward);
}

Tensor rfftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return of_real(input, s, dim, norm, Forward);
}

Tensor irfftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return to_real(input, s, dim, norm, Backward);
}

Tensor hfftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return to_real(input, s, dim, norm, Forward);
}

Tensor ihfftn(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  TREADLE_OP(input, s, dim, norm);
  return of_real(input, s, dim, norm, Backward);
}

Tensor fftfreq(int64_t n, double d, const TensorOptions& options) {
  TREADLE_OP(n, d, options);
  if (n < 0) fail("`n` must be at least 0, but is {}", n);
  const Tensor k = arange(n, {.device = options.device});
  return frequencies(where(k < n - n / 2, k, k - n), n, d, options);
}

Tensor rfftfreq(int64_t n, double d, const TensorOptions& options) {
  TREADLE_OP(n, d, options);
  if (n < 0) fail("`n` must be at least 0, but is {}", n);
  return frequencies(arange(n / 2 + 1, {.device = options.device}), n, d, options);
}

Tensor fftshift(const Tensor& input, const Dims& dim) {
  TREADLE_OP(input, dim);
  return rolled_by_half(input, dim, 1);
}

Tensor ifftshift(const Tensor& input, const Dims& dim) {
  TREADLE_OP(input, dim);
  return rolled_by_half(input, dim, -1);
}

namespace {

template <auto kTransform>
Tensor of_images(const Tensor& input, const OptionalDims& s, const OptionalDims& dim, std::string_view norm) {
  return kTransform(input, s, dim.value_or(Dims{-2, -1}), norm);
}

constexpr const char* kOne = "(input, n=None, dim=-1, norm=None)";
constexpr const char* kMany = "(input, s=None, dim=None, norm=None)";
constexpr unsigned kTransforms = kFft | kFullPrecision;

const table::Rows kRows{
    table::op<fft>(kOne, kTransforms, "The discrete Fourier transform along dim."),
    table::op<ifft>(kOne, kTransforms, "The inverse of fft."),
    table::op<rfft>(kOne, kTransforms, "The terms of a real signal that have no negative frequency."),
    table::op<irfft>(kOne, kTransforms, "The inverse of rfft. By default the length n is even."),
    table::op<hfft>(kOne, kTransforms, "The real transform of a Hermitian signal, of which half is given."),
    table::op<ihfft>(kOne, kTransforms, "The inverse of hfft."),
    table::op<fftn>(kMany, kTransforms, "fft over dim, or over all dimensions."),
    table::op<ifftn>(kMany, kTransforms, "The inverse of fftn."),
    table::op<rfftn>(kMany, kTransforms, "fftn of a real signal, with half of the last dimension."),
    table::op<irfftn>(kMany, kTransforms, "The inverse of rfftn."),
    table::op<hfftn>(kMany, kTransforms, "fftn of a Hermitian signal, of whose last dimension half is given."),
    table::op<ihfftn>(kMany, kTransforms, "The inverse of hfftn."),
    table::op<of_images<fftn>>("fft2(input, s=None, dim=None, norm=None)", kTransforms,
                               "fftn, by default over the last two dimensions."),
    table::op<of_images<ifftn>>("ifft2(input, s=None, dim=None, norm=None)", kTransforms, "The inverse of fft2."),
    table::op<of_images<rfftn>>("rfft2(input, s=None, dim=None, norm=None)", kTransforms,
                                "rfftn, by default over the last two dimensions."),
    table::op<of_images<irfftn>>("irfft2(input, s=None, dim=None, norm=None)", kTransforms, "The inverse of rfft2."),
    table::op<of_images<hfftn>>("hfft2(input, s=None, dim=None, norm=None)", kTransforms,
                                "hfftn, by default over the last two dimensions."),
    table::op<of_images<ihfftn>>("ihfft2(input, s=None, dim=None, norm=None)", kTransforms, "The inverse of hfft2."),
    table::op<fftfreq>("(n, d=1.0, **options)", kFft, "The frequencies of fft, for n samples that are d apart."),
    table::op<rfftfreq>("(n, d=1.0, **options)", kFft, "The frequencies of rfft, for n samples that are d apart."),
    table::op<fftshift>("(input, dim=None)", kFft, "Moves the frequency 0 to the middle."),
    table::op<ifftshift>("(input, dim=None)", kFft, "The inverse of fftshift."),
};

}  // namespace
}  // namespace treadle::fft
