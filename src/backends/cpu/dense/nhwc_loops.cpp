#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/dense/nhwc.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/nhwc_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using nhwc::Band;
using nhwc::Upcoming;

constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kLine = 64 / sizeof(float);
/// Of a tile. Seven divides the sizes that images of 224 pixels lead to.
constexpr int kPixels = kHas32Registers ? 7 : 6;
constexpr int kMostVectors = kHas32Registers ? 3 : 2;

/// The sums of some neighbouring pixels, for a few vectors of channels, the last of which may be partial.
template <int kVectors>
class Tile {
 public:
  HWY_INLINE Tile(const Band& band, int64_t channel)
      : band_(band), channel_(channel), rest_(std::min(kWidth, band.channels.last - channel - kLast * kWidth)) {
    each([](Floats& sum, int /*pixel*/, int /*vector*/) HWY_ATTR { sum = splat(0); });
  }

  /// Where a vector's first weights are.
  HWY_INLINE const float* filters(int vector) const {
    const int64_t channel = channel_ + vector * kWidth;
    return band_.filters + channel / kChannelUnit * kChannelUnit * band_.depth + channel % kChannelUnit;
  }

  HWY_INLINE Floats load(const float* channels, int vector) const {
    const float* from = channels + vector * kWidth;
    return vector == kLast ? load_first(kFloats, from, rest_) : hn::LoadU(kFloats, from);
  }

  template <class Visitor>
  HWY_INLINE void each(const Visitor& visit) {
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kPixels; ++pixel) {
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) visit(sums_[pixel][vector], pixel, vector);
    }
  }

  /// Fetches the target, and any residual, of the pixels from `first` on.
  HWY_INLINE void fetch(int64_t first) const {
    const auto fetch_from = [&](const float* image) {
      const float* line = image + first * band_.target.pixel + channel_;
      for (int pixel = 0; pixel < kPixels; ++pixel, line += band_.target.pixel) {
        for (int64_t at = 0; at < kVectors * kWidth; at += kLine) __builtin_prefetch(line + at);
      }
    };
    fetch_from(band_.target.data);
    if (band_.affine.residual) fetch_from(band_.affine.residual);
  }

  /// Goes on from the sums that were stored unfinished.
  HWY_INLINE void resume(int64_t first, int64_t count) {
    const float* stored = band_.target.data + first * band_.target.pixel + channel_;
    each([&](Floats& sum, int pixel, int vector) HWY_ATTR { sum = load_pixel(stored, pixel, count, vector); });
  }

  /// Writes `count` pixels, from the image's `first` on.
  HWY_INLINE void store(int64_t first, int64_t count, bool is_finished = true) {
    const int64_t pitch = band_.target.pixel;
    const int64_t start = first * pitch + channel_;
    if (is_finished) apply(band_.affine, start, count);
    float* const target = band_.target.data + start;
    each([&](const Floats& sum, int pixel, int vector) HWY_ATTR {
      if (pixel >= count) return;
      float* to = target + pixel * pitch + vector * kWidth;
      vector == kLast ? store_first(sum, kFloats, to, rest_) : hn::StoreU(sum, kFloats, to);
    });
  }

 private:
  static constexpr int kLast = kVectors - 1;

  /// Of `count` pixels that lie as the target's do. Those beyond repeat the last.
  HWY_INLINE Floats load_pixel(const float* first, int pixel, int64_t count, int vector) const {
    return load(first + std::min<int64_t>(pixel, count - 1) * band_.target.pixel, vector);
  }
  HWY_INLINE Floats term_of(const float* of_channels, int vector, float absent) const {
    return of_channels ? load(of_channels + channel_, vector) : splat(absent);
  }

  template <class Function>
  HWY_INLINE void combine(const float* of_channels, const Function& function) {
    if (!of_channels) return;
    Floats terms[kVectors];
    for (int vector = 0; vector < kVectors; ++vector) terms[vector] = load(of_channels + channel_, vector);
    each([&](Floats& sum, int /*pixel*/, int vector) HWY_ATTR { sum = function(sum, terms[vector]); });
  }

  HWY_INLINE void apply(const ChannelAffine& affine, int64_t start, int64_t count) {
    combine(affine.norm.mean, [](Floats x, Floats y) HWY_ATTR { return x - y; });
    combine(affine.norm.scale, [](Floats x, Floats y) HWY_ATTR { return x * y; });
    combine(affine.norm.shift, [](Floats x, Floats y) HWY_ATTR { return x + y; });
    if (const ChannelNorm& norm = affine.of_residual; norm.mean || norm.scale || norm.shift) {
      each([&](Floats& sum, int pixel, int vector) HWY_ATTR __attribute__((always_inline)) {
        // An absent term is one that changes no bit.
        const Floats centred =
            load_pixel(affine.residual + start, pixel, count, vector) - term_of(norm.mean, vector, 0);
        sum += centred * term_of(norm.scale, vector, 1) + term_of(norm.shift, vector, -0.0F);
      });
    } else if (affine.residual) {
      each([&](Floats& sum, int pixel, int vector)
               HWY_ATTR { sum += load_pixel(affine.residual + start, pixel, count, vector); });
    }
    if (affine.low) {
      const Floats low = splat(*affine.low);
      each([&](Floats& sum, int /*pixel*/, int /*vector*/) HWY_ATTR { sum = hn::IfThenElse(sum <= low, low, sum); });
    }
    if (affine.high) {
      const Floats high = splat(*affine.high);
      each([&](Floats& sum, int /*pixel*/, int /*vector*/) HWY_ATTR { sum = hn::IfThenElse(sum >= high, high, sum); });
    }
  }

  const Band& band_;
  int64_t channel_;
  /// The lanes of the last vector that exist.
  int64_t rest_;
  Floats sums_[kPixels][kVectors];
};

/// Fetches a few `streams` of memory, `apart` from each other, into the second cache in a given number of steps.
class Fetcher {
 public:
  Fetcher(Upcoming memory, int64_t steps, int64_t streams = 1, int64_t apart = 0)
      : next_(memory.data),
        end_(memory.data + memory.count),
        step_(ceil_div(memory.count, steps * kLine) * kLine),
        streams_(streams),
        apart_(apart) {}

  HWY_INLINE void step() {
    for (const float* last = std::min(next_ + step_, end_); next_ < last; next_ += kLine) {
      for (int64_t stream = 0; stream < streams_; ++stream) __builtin_prefetch(next_ + stream * apart_, 0, 2);
    }
  }

 private:
  const float* next_;
  const float* end_;
  int64_t step_;
  int64_t streams_;
  int64_t apart_;
};

/// The weights that a tile adds between two steps of its fetchers.
constexpr int64_t kRun = 32;

template <int kVectors, bool kHasOffsets>
HWY_NOINLINE void convolve_panel(const Band& band, int64_t channel, Span layer, const int64_t* offsets,
                                 Fetcher next_filters, Fetcher& next_source) {
  const int64_t width = band.columns.output;
  const int64_t last = band.output_rows.last * width;
  const int64_t across = band.columns.stride * band.source.pixel;
  const int64_t down = band.rows.stride * band.source.row;
  const float* row = band.source.data + band.rows.position(band.output_rows.first, 0) * band.source.row -
                     band.columns.padding * band.source.pixel;
  int64_t x = 0;
  for (int64_t first = band.output_rows.first * width; first < last; first += kPixels) {
    // A tile that is not full repeats a pixel.
    const float* corners[kPixels];
    if (x + kPixels <= width) {
      for (int pixel = 0; pixel < kPixels; ++pixel) corners[pixel] = row + x++ * across;
    } else {
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        if (x == width && first + pixel < last) {
          x = 0;
          row += down;
        }
        corners[pixel] = x < width ? row + x++ * across : row;
      }
    }
    Tile<kVectors> tile(band, channel);
    tile.fetch(first + kPixels);
    if (layer.first > 0) tile.resume(first, last - first);
    const float* filters[kVectors];
    for (int vector = 0; vector < kVectors; ++vector) filters[vector] = tile.filters(vector);
    for (int64_t p = layer.first; p < layer.last;) {
      next_filters.step();
      next_source.step();
#pragma GCC unroll 2
      for (const int64_t end = std::min(p + kRun, layer.last); p < end; ++p) {
        const int64_t offset = kHasOffsets ? offsets[p] : p;
        Floats weights[kVectors];
        for (int vector = 0; vector < kVectors; ++vector)
          weights[vector] = hn::Load(kFloats, filters[vector] + p * kChannelUnit);
        tile.each([&](Floats& sum, int pixel, int vector)
                      HWY_ATTR { sum = hn::MulAdd(weights[vector], splat(corners[pixel][offset]), sum); });
      }
    }
    tile.store(first, last - first, layer.last == band.depth);
  }
}

/// By the vectors of a panel, less one.
template <bool kHasOffsets>
constexpr std::array kPanelLoops{convolve_panel<1, kHasOffsets>, convolve_panel<2, kHasOffsets>,
                                 convolve_panel<kMostVectors, kHasOffsets>};

/// One output row. An input pixel is loaded once, and added to all the outputs of a tile that see it.
template <int kTaps, int kStride>
void convolve_depthwise_row(const Band& band, int64_t y) {
  alignas(64) static constexpr float kPadding[kWidth]{};
  const int64_t pitch = band.source.pixel;
  const auto width = static_cast<std::uint64_t>(band.columns.input);
  for (int64_t x = 0; x < band.columns.output; x += kPixels) {
    const int64_t left = band.columns.position(x, 0);
    const float* corners[kTaps];
    int64_t is_inside[kTaps];
    for (int down = 0; down < kTaps; ++down) {
      const int64_t row = band.rows.position(y, down);
      is_inside[down] = row >= 0 && row < band.rows.input ? -1 : 0;
      corners[down] = is_inside[down] ? band.source.data + row * band.source.row + left * pitch : kPadding;
    }
    for (int64_t channel = band.channels.first; channel < band.channels.last; channel += kWidth) {
      Tile<1> tile(band, channel);
      tile.fetch(y * band.columns.output + x + kPixels);
      // The next tile's new rows. They are read in steps that the processor does not foresee.
      for (int down = kTaps - kStride; down < kTaps; ++down) {
        const float* ahead = corners[down] + kPixels * kStride * pitch + channel;
#pragma GCC unroll 16
        for (int i = 0; i < kPixels * kStride; ++i, ahead += pitch) __builtin_prefetch(ahead);
      }
      const float* filter = tile.filters(0);
      int64_t offset = channel;
#pragma GCC unroll 16
      for (int group = 0; group < kPixels + (kTaps - 1) / kStride; ++group) {
        Floats inputs[kStride][kTaps];
#pragma GCC unroll 2
        for (int j = 0; j < kStride; ++j, offset += pitch) {
          for (Floats& input : inputs[j]) input = splat(0);
          if (static_cast<std::uint64_t>(left + group * kStride + j) >= width) [[unlikely]]
            continue;
#pragma GCC unroll 8
          for (int down = 0; down < kTaps; ++down)
            inputs[j][down] = tile.load(corners[down] + (offset & is_inside[down]), 0);
        }
        tile.each([&](Floats& sum, int pixel, int /*vector*/) HWY_ATTR __attribute__((always_inline)) {
          const int across = (group - pixel) * kStride;
          if (across < 0) return;
#pragma GCC unroll 8
          for (int down = 0; down < kTaps; ++down) {
            for (int j = 0; j < kStride && across + j < kTaps; ++j) {
              const Floats weight = hn::Load(kFloats, filter + (down * kTaps + across + j) * kChannelUnit);
              sum = hn::MulAdd(weight, inputs[j][down], sum);
            }
          }
        });
      }
      tile.store(y * band.columns.output + x, band.columns.output - x);
    }
  }
}

template <class Combine>
HWY_INLINE void pool_with(const Band& band, float neutral, const Combine& combine) {
  for (int64_t y = band.output_rows.first; y < band.output_rows.last; ++y) {
    const Span downs = band.rows.taps_inside(y);
    for (int64_t x = 0; x < band.columns.output; ++x) {
      const Span acrosses = band.columns.taps_inside(x);
      float* target = band.target.data + y * band.target.row + x * band.target.pixel;
      for (int64_t channel = band.channels.first; channel < band.channels.last; channel += kWidth) {
        const int64_t count = std::min(kWidth, band.channels.last - channel);
        Floats pooled = splat(neutral);
        for (int64_t i = downs.first; i < downs.last; ++i) {
          const float* row = band.source.data + band.rows.position(y, i) * band.source.row + channel;
          for (int64_t j = acrosses.first; j < acrosses.last; ++j)
            pooled = combine(pooled, load_first(kFloats, row + band.columns.position(x, j) * band.source.pixel, count));
        }
        store_first(pooled, kFloats, target + channel, count);
      }
    }
  }
}

}  // namespace

void convolve_nhwc(const Band& band, const int64_t* offsets, int64_t channels_ahead, Upcoming source) {
  // A layer of a panel's filters stays in the second cache beside the next one, and beside the band's input.
  constexpr int64_t kDeepestLayer = 1200;
  const int64_t layers = ceil_div(band.depth, kDeepestLayer);
  const int64_t tiles = ceil_div(band.output_rows.size() * band.columns.output, kPixels);
  const int64_t steps = tiles * ceil_div(band.depth / layers, kRun);
  const int64_t unit = band.depth * kChannelUnit;
  Fetcher next_source(source, steps * layers * ceil_div(band.channels.size(), kMostVectors * kWidth));
  const auto& loops = offsets ? kPanelLoops<true> : kPanelLoops<false>;
  for (int64_t channel = band.channels.first, width = 0; channel < band.channels.last; channel += width) {
    const int64_t vectors = next_piece(ceil_div(band.channels.last - channel, kWidth), kMostVectors);
    width = vectors * kWidth;
    for (int64_t layer = 0; layer < layers; ++layer) {
      const Span next = even_part(band.depth, layers, (layer + 1) % layers);
      const int64_t from = next.first == 0 ? channel + width : channel;
      const int64_t cold = std::clamp<int64_t>(band.channels.first + channels_ahead - from, 0, kMostVectors * kWidth);
      const Upcoming filters{band.filters + from / kChannelUnit * unit + next.first * kChannelUnit,
                             cold > 0 ? next.size() * kChannelUnit : 0};
      loops[vectors - 1](band, channel, even_part(band.depth, layers, layer), offsets,
                         {filters, steps, ceil_div(cold, kChannelUnit), unit}, next_source);
    }
  }
}

void convolve_depthwise_nhwc(const Band& band) {
  const bool is_strided = band.rows.stride == 2;
  const auto loop = band.rows.taps == 3   ? is_strided ? convolve_depthwise_row<3, 2> : convolve_depthwise_row<3, 1>
                      : band.rows.taps == 5 ? is_strided ? convolve_depthwise_row<5, 2> : convolve_depthwise_row<5, 1>
                                            : convolve_depthwise_row<7, 1>;
  for (int64_t y = band.output_rows.first; y < band.output_rows.last; ++y) loop(band, y);
}

void copy_nhwc(const Band& band) {
  const int64_t width = band.columns.output;
  for (int64_t y = band.output_rows.first; y < band.output_rows.last; ++y) {
    for (int64_t x = 0; x < width; x += kPixels) {
      for (int64_t channel = band.channels.first; channel < band.channels.last; channel += kWidth) {
        const float* row = band.source.data + y * band.source.row + channel;
        Tile<1> tile(band, channel);
        tile.each([&](Floats& sum, int pixel, int /*vector*/)
                      HWY_ATTR { sum = tile.load(row + std::min(x + pixel, width - 1) * band.source.pixel, 0); });
        tile.store(y * width + x, width - x);
      }
    }
  }
}

void pool_nhwc(ir::Prim prim, const Band& band) {
  if (prim == ir::Prim::SumPool) return pool_with(band, 0, [](Floats sum, Floats x) HWY_ATTR { return sum + x; });
  pool_with(band, -std::numeric_limits<float>::infinity(),
            [](Floats best, Floats x) HWY_ATTR { return hn::IfThenElse(hn::Or(x > best, hn::IsNaN(x)), x, best); });
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(convolve_nhwc);
void nhwc::convolve(const Band& band, const int64_t* offsets, int64_t channels_ahead, Upcoming source) {
  HWY_DYNAMIC_DISPATCH(convolve_nhwc)(band, offsets, channels_ahead, source);
}

HWY_EXPORT(convolve_depthwise_nhwc);
void nhwc::convolve_depthwise(const Band& band) { HWY_DYNAMIC_DISPATCH(convolve_depthwise_nhwc)(band); }

HWY_EXPORT(copy_nhwc);
void nhwc::copy(const Band& band) { HWY_DYNAMIC_DISPATCH(copy_nhwc)(band); }

HWY_EXPORT(pool_nhwc);
void nhwc::pool(ir::Prim prim, const Band& band) { HWY_DYNAMIC_DISPATCH(pool_nhwc)(prim, band); }

}  // namespace treadle::cpu
#endif
