#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Discrete Fourier transforms, in O(n log n) for every length. `n`, or `s` for several dimensions, is the length of the
// signal, to which the input is cut or padded with zeros; -1 in `s` keeps a size. `norm` says which direction divides
// by that length: "backward", which is the default, "forward", or "ortho" for its root in both.

namespace treadle::fft {

using Length = std::optional<int64_t>;
using OptionalDims = std::optional<Dims>;

Tensor fft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});
Tensor ifft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});
/// The n / 2 + 1 terms of a real signal that have no negative frequency.
Tensor rfft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});
/// The real signal that has those terms; by default its length is even.
Tensor irfft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});
/// The real transform of a Hermitian signal, of which the first half is given.
Tensor hfft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});
Tensor ihfft(const Tensor& input, Length n = {}, int64_t dim = -1, std::string_view norm = {});

// The same over `dim`, of which the last is the halved one. By default they are the last `s.size()` dimensions, or all.

Tensor fftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {}, std::string_view norm = {});
Tensor ifftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {}, std::string_view norm = {});
Tensor rfftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {}, std::string_view norm = {});
Tensor irfftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {},
              std::string_view norm = {});
Tensor hfftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {}, std::string_view norm = {});
Tensor ihfftn(const Tensor& input, const OptionalDims& s = {}, const OptionalDims& dim = {},
              std::string_view norm = {});

/// The frequency of each term of `fft` or `rfft`, for `n` samples that are `d` apart.
Tensor fftfreq(int64_t n, double d = 1, const TensorOptions& options = {});
Tensor rfftfreq(int64_t n, double d = 1, const TensorOptions& options = {});
/// Moves the frequency 0 to the middle of `dim`, or of every dimension, and back.
Tensor fftshift(const Tensor& input, const Dims& dim = {});
Tensor ifftshift(const Tensor& input, const Dims& dim = {});

}  // namespace treadle::fft
