#include <numeric>

#include "backends/cpu/dense/unfolding.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/unfolding_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

/// Copies every `step`-th element of some rows.
template <class T>
HWY_INLINE void gather_rows(const T* source, int64_t source_stride, int64_t step, int64_t rows, int64_t width,
                            T* HWY_RESTRICT target, int64_t stride) {
  if (step == 1 && source_stride == width && stride == width) {
    std::copy_n(source, rows * width, target);
  } else if (width == 1) {
    for (int64_t row = 0; row < rows; ++row) target[row * stride] = source[row * source_stride];
  } else if (step == 1) {
    copy_rows(source, source_stride, rows, width, target, stride);
  } else {
    for (int64_t row = 0; row < rows; ++row, source += source_stride, target += stride) {
      if (step == 2) {  // a constant step is vectorised
        for (int64_t x = 0; x < width; ++x) target[x] = source[2 * x];
      } else {
        for (int64_t x = 0; x < width; ++x) target[x] = source[step * x];
      }
    }
  }
}

template <class T>
void fill_sheets(const Unfolding& u, const T* image, Span band, T* sheets) {
  const Axis& rows = u.rows;
  const Axis& columns = u.columns;
  for (int64_t phase = 0; phase < u.phases; ++phase) {
    const int64_t height = band.size() + (rows.taps - 1 - phase) / u.phases * u.gap;
    const int64_t top = rows.position(band.first, phase);
    const Span ys = indices_inside(top, rows.stride, height, rows.input);
    for (int64_t tap = 0; tap < columns.taps; ++tap) {
      const Span xs = columns.outputs_inside(tap);
      const int64_t corner = (top + ys.first * rows.stride) * columns.input + columns.position(xs.first, tap);
      for (int64_t channel = 0; channel < u.channels; ++channel) {
        T* sheet = sheets + ((channel * u.phases + phase) * columns.taps + tap) * u.sheet_size;
        if (ys.size() < height || xs.size() < columns.output) std::fill_n(sheet, height * columns.output, T{0});
        if (ys.size() == 0 || xs.size() == 0) continue;
        gather_rows(image + channel * rows.input * columns.input + corner, rows.stride * columns.input, columns.stride,
                    ys.size(), xs.size(), sheet + ys.first * columns.output + xs.first, columns.output);
      }
    }
  }
}

template <class T>
void fold_strided(const Folding<T>& f) {
  const Axis& columns = f.columns;
  for (int64_t channel = 0; channel < f.channels; ++channel) {
    T* plane = f.image + channel * f.channel_stride;
    for (int64_t row = 0; row < f.rows; ++row) std::fill_n(plane + row * f.row_stride, columns.input, T{0});
    for (int64_t tap = 0; tap < columns.taps; ++tap) {
      const Span xs = columns.outputs_inside(tap);
      const T* sheet = f.sheets + (channel * columns.taps + tap) * f.rows * columns.output;
      for (int64_t row = 0; row < f.rows; ++row) {
        for (int64_t x = xs.first; x < xs.last; ++x) {
          plane[row * f.row_stride + columns.position(x, tap)] += sheet[row * columns.output + x];
        }
      }
    }
  }
}

/// With a stride of 1, a vector of the image is a sum of shifted vectors, less the lanes that fall off the sheet.
template <class T>
void fold_sheets(const Folding<T>& folding) {
  if (folding.columns.stride != 1) return fold_strided(folding);
  with_vector_within<T>(folding.columns.input, [f = folding](auto d) HWY_ATTR {
    constexpr int64_t kWidth = kLanesOf<decltype(d)>;
    const Axis& columns = f.columns;
    for (int64_t channel = 0; channel < f.channels; ++channel) {
      for (int64_t next = 0; next < columns.input; next += kWidth) {
        const int64_t x = std::min(next, columns.input - kWidth);
        T* target = f.image + channel * f.channel_stride + x;
        for (int64_t tap = 0; tap < columns.taps; ++tap) {
          const int64_t shift = std::clamp(x - columns.position(0, tap), -kWidth, columns.output);
          const auto inside = hn::AndNot(hn::FirstN(d, std::max<int64_t>(-shift, 0)),
                                         hn::FirstN(d, std::min(columns.output - shift, kWidth)));
          const T* source = f.sheets + (channel * columns.taps + tap) * f.rows * columns.output + shift;
          for (int64_t row = 0; row < f.rows; ++row) {
            const auto term = hn::IfThenElseZero(inside, hn::LoadU(d, source + row * columns.output));
            T* to = target + row * f.row_stride;
            hn::StoreU(tap == 0 ? term : term + hn::LoadU(d, to), d, to);
          }
        }
      }
    }
  });
}

}  // namespace

void unfold_float(const Unfolding& u, const float* image, Span band, float* to) { fill_sheets(u, image, band, to); }
void unfold_double(const Unfolding& u, const double* image, Span band, double* to) { fill_sheets(u, image, band, to); }
void fold_float(const Folding<float>& folding) { fold_sheets(folding); }
void fold_double(const Folding<double>& folding) { fold_sheets(folding); }

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {
namespace {

HWY_EXPORT(unfold_float);
HWY_EXPORT(unfold_double);
HWY_EXPORT(fold_float);
HWY_EXPORT(fold_double);

/// A band's sheets should stay in the cache, but it needs enough outputs to be worth a matrix product.
constexpr int64_t kBandElements = 32768;
constexpr int64_t kMinBandOutputs = 256;

template <class T, class Fill>
Matrix<T> unfold_with(Fill fill, const Unfolding& u, const T* image, Span band, T* sheets) {
  if (u.is_in_place) return {image + band.first * u.columns.input, true, 0, u.starts.data()};
  fill(u, image, band, sheets);
  return {sheets, true, 0, u.starts.data()};
}

}  // namespace

Unfolding::Unfolding(int64_t channels, const Axis& rows, const Axis& columns, int64_t shares)
    : channels(channels), rows(rows), columns(columns) {
  const int64_t common = std::gcd(rows.stride, rows.dilation);
  phases = std::min(rows.stride / common, rows.taps);
  gap = rows.dilation / common;

  const int64_t fitting = kBandElements / (channels * phases * columns.taps * columns.output);
  const int64_t wanted = std::max(fitting, ceil_div(kMinBandOutputs, columns.output));
  band_count = std::min(rows.output, round_up(ceil_div(rows.output, wanted), shares));
  band_rows = ceil_div(rows.output, band_count);

  is_in_place = columns.is_identity() && rows.stride == 1 && rows.padding == 0 &&
                rows.position(rows.output - 1, rows.taps - 1) < rows.input;
  if (!is_in_place && gap > band_rows) phases = rows.taps;
  sheet_size = (is_in_place ? rows.input : band_rows + (rows.taps - 1) / phases * gap) * columns.output;

  starts.reserve(channels * rows.taps * columns.taps);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t i = 0; i < rows.taps; ++i) {
      const int64_t first_sheet = (channel * phases + i % phases) * columns.taps;
      const int64_t shift = i / phases * gap * columns.output;
      for (int64_t j = 0; j < columns.taps; ++j) starts.push_back((first_sheet + j) * sheet_size + shift);
    }
  }
}

Matrix<float> unfold(const Unfolding& unfolding, const float* image, Span band, float* sheets) {
  return unfold_with(HWY_DYNAMIC_DISPATCH(unfold_float), unfolding, image, band, sheets);
}
Matrix<double> unfold(const Unfolding& unfolding, const double* image, Span band, double* sheets) {
  return unfold_with(HWY_DYNAMIC_DISPATCH(unfold_double), unfolding, image, band, sheets);
}

void fold(const Folding<float>& folding) { HWY_DYNAMIC_DISPATCH(fold_float)(folding); }
void fold(const Folding<double>& folding) { HWY_DYNAMIC_DISPATCH(fold_double)(folding); }

}  // namespace treadle::cpu
#endif
