#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// The short-time Fourier transform, and windows.

namespace treadle {

/// The transforms of frames of `n_fft` samples, `hop_length` apart, of a signal [time] or [batch, time], as complex
/// [batch, frequency, frame]. Each frame is multiplied by `window`, which is padded to `n_fft` on both sides. With
/// `center` the signal is first padded by half a frame. By default a real signal gives only half of the frequencies.
Tensor stft(const Tensor& input, int64_t n_fft, std::optional<int64_t> hop_length = {},
            std::optional<int64_t> win_length = {}, const Tensor& window = {}, bool center = true,
            std::string_view pad_mode = "reflect", bool normalized = false, std::optional<bool> onesided = {});
/// The signal whose `stft` is nearest to `input`, cut or padded to `length`.
Tensor istft(const Tensor& input, int64_t n_fft, std::optional<int64_t> hop_length = {},
             std::optional<int64_t> win_length = {}, const Tensor& window = {}, bool center = true,
             bool normalized = false, std::optional<bool> onesided = {}, std::optional<int64_t> length = {},
             bool return_complex = false);

// A periodic window is the symmetric one of one more sample, without its last.

/// The sum of `weights[k] * cos(k * angle)`, for angles from -π to π.
Tensor cosine_sum_window(int64_t window_length, const std::vector<double>& weights, bool periodic = true,
                         const TensorOptions& options = {});
Tensor hann_window(int64_t window_length, bool periodic = true, const TensorOptions& options = {});
Tensor hamming_window(int64_t window_length, bool periodic = true, double alpha = 0.54, double beta = 0.46,
                      const TensorOptions& options = {});
Tensor blackman_window(int64_t window_length, bool periodic = true, const TensorOptions& options = {});
Tensor bartlett_window(int64_t window_length, bool periodic = true, const TensorOptions& options = {});
Tensor kaiser_window(int64_t window_length, bool periodic = true, double beta = 12, const TensorOptions& options = {});

}  // namespace treadle
