#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/loops.hpp"

namespace treadle::cpu {

/// A pixel holds a multiple of this many channels, the lanes of the widest vector.
inline constexpr int64_t kChannelUnit = 16;

/// Moves some rows of a float32 image's planes to and from a buffer [row, column, channel]. Kernels that keep channels
/// in the vector lanes work on such a band, whose columns start `left` before the image's.
struct ChannelsLast {
  /// Of a plane.
  int64_t height = 1;
  int64_t width = 1;
  int64_t left = 0;
  /// Of the band; at least `left + width`.
  int64_t columns = 1;
  /// The distance between the band's pixels; if 0, the channels rounded up to whole units.
  int64_t pixel = 0;
  CopyLoop copy = copy_loop(sizeof(float));

  int64_t pitch_for(int64_t channels) const { return pixel > 0 ? pixel : round_up(channels, kChannelUnit); }

  /// Fills `band` from the image's `rows`, with zeros wherever it lies outside the image.
  void gather(const float* image, Span rows, int64_t channels, float* band) const {
    const int64_t pitch = pitch_for(channels);
    const Span inside = indices_inside(rows.first, 1, rows.size(), height);
    float* const end = band + rows.size() * columns * pitch;
    if (channels % kChannelUnit != 0) std::fill(band, end, 0.0F);
    const auto transpose = [&](float* to, int64_t y, int64_t count) {
      copy(to, {pitch, 1}, image + (rows.first + y) * width, {1, height * width}, count * width, channels);
    };
    // Short rows would not fill the vectors. They are transposed together, and then moved apart.
    const bool together = width < 2 * kChannelUnit || width == columns;
    float* packed = end - inside.size() * width * pitch;
    if (together && inside.size() > 0) transpose(packed, inside.first, inside.size());
    float* gap = band;
    for (int64_t y = inside.first; y < inside.last; ++y, packed += width * pitch) {
      float* row = band + (y * columns + left) * pitch;
      if (!together) transpose(row, y, 1);
      if (together && row != packed) std::memmove(row, packed, width * pitch * sizeof(float));
      std::fill(std::exchange(gap, row + width * pitch), row, 0.0F);
    }
    std::fill(gap, end, 0.0F);
  }

  /// The same, from an image whose channels are last already.
  void pad(const float* image, Span rows, int64_t channels, float* band) const {
    const int64_t pitch = pitch_for(channels);
    const Span inside = indices_inside(rows.first, 1, rows.size(), height);
    float* gap = band;
    for (int64_t y = inside.first; y < inside.last; ++y) {
      const float* from = image + (rows.first + y) * width * channels;
      float* row = band + (y * columns + left) * pitch;
      std::fill(std::exchange(gap, row + width * pitch), row, 0.0F);
      if (pitch == channels) {
        std::copy_n(from, width * channels, row);
      } else {
        copy(row, {pitch, 1}, from, {channels, 1}, width, channels);
      }
    }
    std::fill(gap, band + rows.size() * columns * pitch, 0.0F);
  }

  /// The reverse of `gather`, for `rows` that start inside the image and a `left` of 0.
  void scatter(const float* band, Span rows, int64_t channels, float* image) const {
    const int64_t pitch = pitch_for(channels);
    const int64_t last = std::min(rows.last, height);
    const int64_t together = width == columns ? last - rows.first : 1;
    for (int64_t y = rows.first; y < last; y += together, band += columns * pitch)
      copy(image + y * width, {height * width, 1}, band, {1, pitch}, channels, together * width);
  }
};

}  // namespace treadle::cpu
