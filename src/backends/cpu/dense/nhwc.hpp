#pragma once

#include "backends/cpu/dense/axis.hpp"
#include "backends/cpu/dense/channels_last.hpp"
#include "backends/cpu/dense/gemm.hpp"

// The loops of convolutions and poolings on images whose channels are last, and so in the vector lanes. Each adds its
// terms in the order of its planar kin, so the layout changes no bit. Every distance is in floats.

namespace treadle::cpu::nhwc {

/// The rows of an image. `data` is where row 0 would be, whether or not that is in memory.
template <class T>
struct Image {
  T* data = nullptr;
  int64_t row = 0;
  int64_t pixel = 0;
};

/// Some output rows and channels of a convolution of one image.
struct Band {
  Axis rows;
  Axis columns;
  Span output_rows{};
  /// They start at a multiple of `kChannelUnit`.
  Span channels{};
  Image<const float> source{};
  /// As [output channel / kChannelUnit, depth, kChannelUnit].
  const float* filters = nullptr;
  int64_t depth = 0;
  /// Its rows follow each other without a gap.
  Image<float> target{};
  /// Applied to the sums. Its residual is laid out as the target.
  ChannelAffine affine{};

  /// Aims at image `index` of a `result` with that many channels. The band takes over from `finisher` if it can.
  void aim(float* result, int64_t index, int64_t all_channels, const Finisher* finisher) {
    const int64_t offset = index * rows.output * columns.output * all_channels;
    target = {result + offset, columns.output * all_channels, all_channels};
    if (finisher && finisher->affine) affine = *finisher->affine;
    if (affine.residual) affine.residual += offset;
  }
  /// Once the band is written.
  void finish(const Finisher* finisher) const {
    if (!finisher || finisher->affine) return;
    finisher->finish(target.data + output_rows.first * target.row + channels.first, output_rows.size() * columns.output,
                     channels.size());
  }
};

/// Memory that the next band will read.
struct Upcoming {
  const float* data = nullptr;
  int64_t count = 0;
};

/// The source has its padding written out. `offsets` says where each of a filter's weights finds its input, from the
/// window's corner; if it is null, they are the channels of that pixel. The filters of `channels_ahead` channels, from
/// the band's first on, are fetched as it goes.
void convolve(const Band& band, const int64_t* offsets, int64_t channels_ahead, Upcoming source);

/// Each channel has a filter of its own, with a window that `depthwise::is_common`.
void convolve_depthwise(const Band& band);

/// These two have no filters. The first takes sums that were made elsewhere, and the second is MaxPool or SumPool.
void copy(const Band& band);
void pool(ir::Prim prim, const Band& band);

}  // namespace treadle::cpu::nhwc
