#include "treadle/ops/signal.hpp"

#include <cmath>
#include <numbers>

#include "ops/options.hpp"
#include "ops/support.hpp"
#include "treadle/ops/bessel.hpp"
#include "treadle/ops/fft.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

using OptionalSize = std::optional<int64_t>;

/// The checked arguments that `stft` and its inverse share.
struct Framing {
  Framing(const Tensor& input, int64_t n_fft, OptionalSize hop_length, OptionalSize win_length, const Tensor& given)
      : hop(hop_length.value_or(n_fft / 4)) {
    const int64_t width = win_length.value_or(n_fft);
    if (n_fft <= 0 || hop <= 0) fail("`n_fft` and `hop_length` must be positive, but are {} and {}", n_fft, hop);
    if (width <= 0 || width > n_fft) fail("`win_length` must be from 1 to `n_fft`, which is {}, not {}", n_fft, width);
    if (given.defined() && given.shape() != Shape{width})
      fail("`window` must have the shape [{}], not {}", width, given.shape());
    const int64_t before = (n_fft - width) / 2;
    window = given.defined() ? given : ones({width}, {.dtype = real_dtype(input.dtype()), .device = input.device()});
    window = pad(window, {before, n_fft - width - before});
  }

  int64_t hop;
  /// Of `n_fft` samples.
  Tensor window;
};

/// The sum of `frames` [..., count, size], each `hop` later than the one before. It is done in runs of `hop` samples.
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  const int64_t count = frames.size(-2);
  const int64_t size = frames.size(-1);
  const int64_t runs = ceil_div(size, hop);
  const Tensor whole = size % hop == 0 ? frames : pad(frames, {0, runs * hop - size});
  const Tensor pieces = flatten(unflatten(whole, -1, {runs, hop}), -3, -2);
  const TensorOptions there{.device = frames.device()};
  const Tensor places = flatten(unsqueeze(arange(count, there), 1) + arange(runs, there));
  Shape shape = pieces.shape();
  shape[shape.size() - 2] = count + runs - 1;
  const Tensor total = index_add(zeros(shape, options_like(frames)), -2, places, pieces);
  return narrow(flatten(total, -2), -1, 0, (count - 1) * hop + size);
}

/// `shape(offsets, span)`, where the offsets count samples from the middle, and the two ends are `span` apart.
template <class Shaper>
Tensor window_of(int64_t length, bool periodic, const TensorOptions& options, const Shaper& shape) {
  if (length < 0) fail("the length must be at least 0, but is {}", length);
  const DType dtype = options.dtype.value_or(default_dtype());
  if (!is_floating(dtype)) fail("needs a floating dtype, not {}", dtype);
  const auto span = static_cast<double>(periodic && length > 1 ? length : length - 1);
  const Tensor offsets = arange(length, {.dtype = DType::Float64, .device = options.device}) - span / 2;
  return with_options(shape(offsets, span).to(dtype), options);
}

/// `shape(position)`, for positions from -1 to 1. A window of one sample is 1.
template <class Shaper>
Tensor window_over_unit(int64_t length, bool periodic, const TensorOptions& options, const Shaper& shape) {
  return window_of(length, periodic, options, [&](const Tensor& offsets, double span) {
    return span > 0 ? shape(offsets / (span / 2)) : ones_like(offsets);
  });
}

}  // namespace

Tensor stft(const Tensor& input, int64_t n_fft, OptionalSize hop_length, OptionalSize win_length, const Tensor& window,
            bool center, std::string_view pad_mode, bool normalized, std::optional<bool> onesided) {
  TREADLE_OP(input, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided, true);
  if (is_integral(input.dtype())) fail("needs floating or complex samples, not {}", input.dtype());
  if (input.dim() != 1 && input.dim() != 2) fail("expects [time] or [batch, time], not the shape {}", input.shape());
  const Framing framing(input, n_fft, hop_length, win_length, window);
  const Tensor signal = center ? pad(input, {n_fft / 2, n_fft / 2}, pad_mode) : input;
  if (signal.size(-1) < n_fft) fail("`n_fft` is {}, but the signal has only {} samples", n_fft, signal.size(-1));
  const Tensor frames = unfold(signal, -1, n_fft, framing.hop) * framing.window;
  const bool is_real = !is_complex(frames.dtype());
  if (onesided.value_or(false) && !is_real) fail("`onesided` needs a real signal and a real window");
  const auto transform = onesided.value_or(is_real) ? fft::rfft : fft::fft;
  return matrix_transpose(transform(frames, {}, -1, normalized ? "ortho" : "backward"));
}

Tensor istft(const Tensor& input, int64_t n_fft, OptionalSize hop_length, OptionalSize win_length, const Tensor& window,
             bool center, bool normalized, std::optional<bool> onesided, OptionalSize length, bool return_complex) {
  TREADLE_OP(input, n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex);
  if (!is_complex(input.dtype())) fail("needs the complex result of stft, not {}", input.dtype());
  if ((input.dim() != 2 && input.dim() != 3) || input.numel() == 0)
    fail("expects [frequency, frame] or a batch of those, with some elements, not the shape {}", input.shape());
  const Framing framing(input, n_fft, hop_length, win_length, window);
  if (framing.hop > win_length.value_or(n_fft)) fail("a `hop_length` of {} leaves gaps between windows", framing.hop);
  const bool is_halved = onesided.value_or(input.size(-2) != n_fft);
  if (const int64_t expected = is_halved ? n_fft / 2 + 1 : n_fft; input.size(-2) != expected)
    fail("`n_fft` is {}, which needs {} frequencies, but the shape is {}", n_fft, expected, input.shape());
  if (is_halved && return_complex)
    fail("half of the frequencies give a real signal, so `return_complex` cannot be set");
  if (!return_complex && is_complex(framing.window.dtype())) fail("a complex window needs `return_complex`");
  if (length && *length < 0) fail("`length` must be at least 0, but is {}", *length);

  const auto transform = return_complex ? fft::ifft : fft::irfft;
  const Tensor frames = transform(matrix_transpose(input), n_fft, -1, normalized ? "ortho" : "backward");
  const int64_t margin = center ? n_fft / 2 : 0;
  const auto joined = [&](const Tensor& pieces) {
    const Tensor all = overlap_add(pieces, framing.hop);
    const Tensor from_start = slice(all, -1, margin, {});
    return slice(from_start, -1, 0, length.value_or(from_start.size(-1) - margin));
  };
  const Tensor envelope = joined(expand(square(framing.window), {input.size(-1), n_fft}));
  constexpr double kLeastEnvelope = 1e-11;
  const Tensor gaps = sum(abs(envelope.detach()) < kLeastEnvelope);
  const Tensor none = prim::checked(gaps, gaps == 0, ErrorKind::Runtime, "no window covers {} of the samples");
  const Tensor signal = joined(frames * framing.window) / where(none == 0, envelope, 0);
  return length && *length > signal.size(-1) ? pad(signal, {0, *length - signal.size(-1)}) : signal;
}

Tensor cosine_sum_window(int64_t window_length, const std::vector<double>& weights, bool periodic,
                         const TensorOptions& options) {
  TREADLE_OP(window_length, weights, periodic, options);
  if (weights.empty()) fail(ErrorKind::Value, "needs at least one weight");
  return window_over_unit(window_length, periodic, options, [&](const Tensor& position) {
    Tensor total = full_like(position, weights[0]);
    for (std::size_t k = 1; k < weights.size(); ++k)
      total = total + weights[k] * cos(position * (std::numbers::pi * static_cast<double>(k)));
    return total;
  });
}

Tensor hann_window(int64_t window_length, bool periodic, const TensorOptions& options) {
  TREADLE_OP(window_length, periodic, options);
  return cosine_sum_window(window_length, {0.5, 0.5}, periodic, options);
}

Tensor hamming_window(int64_t window_length, bool periodic, double alpha, double beta, const TensorOptions& options) {
  TREADLE_OP(window_length, periodic, alpha, beta, options);
  return cosine_sum_window(window_length, {alpha, beta}, periodic, options);
}

Tensor blackman_window(int64_t window_length, bool periodic, const TensorOptions& options) {
  TREADLE_OP(window_length, periodic, options);
  return cosine_sum_window(window_length, {0.42, 0.5, 0.08}, periodic, options);
}

Tensor bartlett_window(int64_t window_length, bool periodic, const TensorOptions& options) {
  TREADLE_OP(window_length, periodic, options);
  return window_over_unit(window_length, periodic, options, [](const Tensor& position) { return 1 - abs(position); });
}

Tensor kaiser_window(int64_t window_length, bool periodic, double beta, const TensorOptions& options) {
  TREADLE_OP(window_length, periodic, beta, options);
  return window_over_unit(window_length, periodic, options, [&](const Tensor& position) {
    const Tensor peak = full({}, std::abs(beta), options_like(position));
    const Tensor x = peak * sqrt((1 - position) * (1 + position));
    return special::i0e(x) / special::i0e(peak) * exp(x - peak);
  });
}

namespace {

Tensor stft_as_asked(const Tensor& input, int64_t n_fft, OptionalSize hop_length, OptionalSize win_length,
                     const Tensor& window, bool center, std::string_view pad_mode, bool normalized,
                     std::optional<bool> onesided, std::optional<bool> return_complex) {
  if (!return_complex && !is_complex(input.dtype()) && !(window.defined() && is_complex(window.dtype())))
    fail("a real signal needs `return_complex` to be given");
  const Tensor result = stft(input, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided);
  return return_complex.value_or(true) ? result : view_as_real(result);
}

Tensor cosine_window(int64_t length, bool periodic, const TensorOptions& options) {
  return window_of(length, periodic, options,
                   [](const Tensor& offsets, double span) { return cos(offsets * (std::numbers::pi / (span + 1))); });
}

Tensor gaussian_window(int64_t length, double deviation, bool periodic, const TensorOptions& options) {
  return window_of(length, periodic, options,
                   [&](const Tensor& offsets, double /*span*/) { return exp(square(offsets / deviation) / -2); });
}

Tensor exponential_window(int64_t length, std::optional<double> center, double tau, bool periodic,
                          const TensorOptions& options) {
  return window_of(length, periodic, options, [&](const Tensor& offsets, double span) {
    return exp(abs(offsets + (center ? span / 2 - *center : 0)) / -tau);
  });
}

constexpr const char* kWindow = "(window_length, periodic=True, **options)";

const table::Rows kRows{
    table::op<stft_as_asked>("stft(input, n_fft, hop_length=None, win_length=None, window=None, center=True, "
                             "pad_mode='reflect', normalized=False, onesided=None, return_complex=None, "
                             "!align_to_window=None)",
                             kBoth | kFullPrecision, "The Fourier transforms of overlapping frames of a signal."),
    table::op<istft>("(input, n_fft, hop_length=None, win_length=None, window=None, center=True, normalized=False, "
                     "onesided=None, length=None, return_complex=False)",
                     kBoth, "The signal whose stft is nearest to input."),
    table::op<hann_window>(kWindow, kFunction, "One period of a raised cosine."),
    table::op<blackman_window>(kWindow, kFunction, "Blackman's sum of three cosines."),
    table::op<bartlett_window>(kWindow, kFunction, "A triangle that is 0 at its ends."),
    table::op<hamming_window>("(window_length, periodic=True, alpha=0.54, beta=0.46, **options)", kFunction,
                              "One period of alpha - beta * cos."),
    table::op<kaiser_window>("(window_length, periodic=True, beta=12.0, **options)", kFunction,
                             "Kaiser's window, which a larger beta makes narrower."),
    table::op<cosine_sum_window>("(window_length, weights, periodic, **options)", kPrivate, "A sum of cosines."),
    table::op<cosine_window>("(window_length, periodic, **options)", kPrivate, "Half a period of a sine."),
    table::op<gaussian_window>("(window_length, std, periodic, **options)", kPrivate, "A bell curve."),
    table::op<exponential_window>("(window_length, center=None, tau=1.0, periodic=False, **options)", kPrivate,
                                  "A peak that decays on both sides."),
};

}  // namespace
}  // namespace treadle
