// A convolution with one filter for each channel, and its gradients, with channels in the vector lanes. The threads
// divide bands, each of which is some rows of one pixel's worth of an image's channels.

#include <optional>
#include <vector>

#include "backends/cpu/dense/channels_last.hpp"
#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/dense/depthwise.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/dense/planar_depthwise.hpp"
#include "backends/cpu/parallel.hpp"

namespace treadle::cpu {
namespace {

using depthwise::kPixel;

static_assert(kPixel == kChannelUnit);
constexpr int64_t kBandPixels = 512;

/// Along one dimension, what the target reads of the source: target `i * phases + phase` reads source
/// `i * step + shift` for each tap that has a shift in that phase.
struct Reach {
  Reach(const Axis& axis, bool is_transposed)
      : axis(axis),
        is_transposed(is_transposed),
        source(is_transposed ? axis.output : axis.input),
        target(is_transposed ? axis.input : axis.output),
        phases(is_transposed ? axis.stride : 1),
        step(is_transposed ? 1 : axis.stride) {
    for (int64_t phase = 0; phase < phases; ++phase) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t offset = shift(phase, tap).value_or(0);
        shifts = {std::min(shifts.first, offset), std::max(shifts.last, offset + 1)};
      }
    }
  }

  std::optional<int64_t> shift(int64_t phase, int64_t tap) const {
    if (!is_transposed) return axis.position(0, tap);
    const int64_t distance = phase - axis.position(0, tap);
    return distance % phases == 0 ? std::optional(distance / phases) : std::nullopt;
  }
  /// The sources that some `targets` may read, with those in the padding.
  Span sources_of(Span targets) const {
    return {targets.first / phases * step + shifts.first, (targets.last - 1) / phases * step + shifts.last};
  }

  Axis axis;
  bool is_transposed;
  int64_t source;
  int64_t target;
  int64_t phases;
  int64_t step;
  /// Covers every shift, and 0.
  Span shifts{0, 1};
};

ChannelsLast layout_of_source(const Reach& rows, const Reach& columns) {
  const Span read = columns.sources_of({0, columns.target});
  return {rows.source, columns.source, -read.first, std::max(read.last, columns.source) - read.first};
}

class DepthwiseKernel : public Bilinear {
 public:
  DepthwiseKernel(const Convolution& convolution, bool is_transposed)
      : channels_(convolution.groups),
        filter_size_(convolution.filter_size()),
        rows_(convolution.rows, is_transposed),
        columns_(convolution.columns, is_transposed),
        source_layout_(layout_of_source(rows_, columns_)),
        target_layout_{rows_.target, columns_.target, 0, columns_.target},
        filter_layout_{1, filter_size_, 0, filter_size_},
        blocks_(ceil_div(channels_, kPixel)),
        bands_per_image_(std::min(rows_.target, ceil_div(convolution.input_plane(), kBandPixels))),
        bands_(convolution.batch * blocks_ * bands_per_image_),
        threads_(threads_for(bands_, gemm_nanoseconds(convolution.multiplications() * 4))) {
    for (int64_t y = 0; y < rows_.phases; ++y) {
      for (int64_t x = 0; x < columns_.phases; ++x) taps_.push_back(taps_of(y, x));
    }
    const int64_t band_rows = ceil_div(rows_.target, bands_per_image_);
    // A band that starts in a later phase may read one more step.
    const int64_t height = rows_.sources_of({0, band_rows}).size() + rows_.step;
    own_.add(height * source_layout_.columns * kPixel * sizeof(float));
    target_at_ = own_.add(band_rows * columns_.target * kPixel * sizeof(float));
    filters_at_ = own_.add(blocks_ * filter_size_ * kPixel * sizeof(float));
  }

  std::size_t workspace_bytes() const final { return threads_ * own_.bytes(); }

 protected:
  struct Band {
    int64_t first_channel;
    int64_t channels;
    /// Of the target.
    Span rows;
    int64_t target_offset;
    /// The source where a target at the band's first step and column 0 has a shift of 0.
    const float* origin;
    /// Room for the pixels of the target, and for those of the band's filter.
    float* target;
    float* filter;
  };

  float* filters_of(std::byte* workspace, int part) const {
    return part_at<float>(workspace, part * own_.bytes() + filters_at_);
  }

  Band gather_band(int64_t index, const float* source, std::byte* workspace, int part) const {
    const int64_t block = index / bands_per_image_ % blocks_;
    const int64_t plane = index / bands_per_image_ / blocks_ * channels_ + block * kPixel;
    const int64_t channels = std::min(kPixel, channels_ - block * kPixel);
    const Span rows = even_part(rows_.target, bands_per_image_, index % bands_per_image_);
    auto* pixels = part_at<float>(workspace, part * own_.bytes());
    source_layout_.gather(source + plane * rows_.source * columns_.source, rows_.sources_of(rows), channels, pixels);
    return {block * kPixel,
            channels,
            rows,
            plane * rows_.target * columns_.target,
            pixels + (source_layout_.left - rows_.shifts.first * source_layout_.columns) * kPixel,
            part_at<float>(workspace, part * own_.bytes() + target_at_),
            filters_of(workspace, part) + block * filter_size_ * kPixel};
  }

  /// One phase of the columns of the target's row `y`.
  depthwise::Row row_of(const Band& band, int64_t y, int64_t phase) const {
    const int64_t steps = y / rows_.phases - band.rows.first / rows_.phases;
    return {taps_[y % rows_.phases * columns_.phases + phase],
            band.origin + steps * rows_.step * source_layout_.columns * kPixel,
            columns_.step * kPixel,
            band.target + ((y - band.rows.first) * columns_.target + phase) * kPixel,
            columns_.phases * kPixel,
            ceil_div(columns_.target - phase, columns_.phases)};
  }

  int64_t channels_;
  int64_t filter_size_;
  Reach rows_;
  Reach columns_;
  ChannelsLast source_layout_;
  ChannelsLast target_layout_;
  /// A filter is an image of one row.
  ChannelsLast filter_layout_;
  int64_t blocks_;
  int64_t bands_per_image_;
  int64_t bands_;
  int threads_;

 private:
  std::vector<depthwise::Tap> taps_of(int64_t row_phase, int64_t column_phase) const {
    std::vector<depthwise::Tap> taps;
    for (int64_t tap = 0; tap < filter_size_; ++tap) {
      const auto down = rows_.shift(row_phase, tap / columns_.axis.taps);
      const auto across = columns_.shift(column_phase, tap % columns_.axis.taps);
      if (down && across) taps.push_back({tap * kPixel, (*down * source_layout_.columns + *across) * kPixel});
    }
    // The order of the loops for common windows, so that all give the same bits.
    std::ranges::sort(taps, {}, [axis = columns_.axis](const depthwise::Tap& tap) {
      return std::pair(tap.weight / kPixel % axis.taps / axis.stride, tap.weight);
    });
    return taps;
  }

  /// By the phases of the row and the column.
  std::vector<std::vector<depthwise::Tap>> taps_;
  /// The memory of each thread, which starts with a band of the source.
  WorkspaceLayout own_;
  std::size_t target_at_ = 0;
  std::size_t filters_at_ = 0;
};

/// The convolution, or if it is transposed the gradient of its input.
class Forward final : public DepthwiseKernel {
 public:
  using DepthwiseKernel::DepthwiseKernel;

  void run(const void* source, const void* weight, void* target, std::byte* workspace,
           const Extras& /*extras*/) const override {
    parallel_for(bands_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t index = first; index < last; ++index) {
        const Band band = gather_band(index, static_cast<const float*>(source), workspace, part);
        filter_layout_.gather(static_cast<const float*>(weight) + band.first_channel * filter_size_, {0, 1},
                              band.channels, band.filter);
        for (int64_t y = band.rows.first; y < band.rows.last; ++y) {
          for (int64_t phase = 0; phase < std::min(columns_.phases, columns_.target); ++phase)
            convolve(row_of(band, y, phase), band.filter);
        }
        target_layout_.scatter(band.target, band.rows, band.channels, static_cast<float*>(target) + band.target_offset);
      }
    });
  }
};

/// Each thread sums its own bands, and the threads' sums are added in order.
class WeightGradient final : public DepthwiseKernel {
 public:
  explicit WeightGradient(const Convolution& convolution) : DepthwiseKernel(convolution, /*is_transposed=*/false) {}

  void run(const void* input, const void* gradient, void* result, std::byte* workspace,
           const Extras& /*extras*/) const override {
    const int64_t count = blocks_ * filter_size_ * kPixel;
    parallel_for(bands_, threads_, [&](int64_t first, int64_t last, int part) {
      std::fill_n(filters_of(workspace, part), count, 0.0F);
      for (int64_t index = first; index < last; ++index) {
        const Band band = gather_band(index, static_cast<const float*>(input), workspace, part);
        target_layout_.gather(static_cast<const float*>(gradient) + band.target_offset, band.rows, band.channels,
                              band.target);
        for (int64_t y = band.rows.first; y < band.rows.last; ++y) correlate(row_of(band, y, 0), band.filter);
      }
    });
    float* sums = filters_of(workspace, 0);
    const MapLoop add = arithmetic_loop(ir::Prim::Add, DType::Float32, 0);
    for (int part = 1; part < threads_; ++part) add(sums, sums, filters_of(workspace, part), nullptr, count);
    for (int64_t first = 0; first < channels_; first += kPixel) {
      filter_layout_.scatter(sums + first * filter_size_, {0, 1}, std::min(kPixel, channels_ - first),
                             static_cast<float*>(result) + first * filter_size_);
    }
  }
};

/// The convolution on the planes as they lie, which the common windows allow.
class PlanarForward final : public Bilinear {
 public:
  PlanarForward(const Convolution& convolution, depthwise::PlanesLoop loop)
      : conv_(convolution),
        loop_(loop),
        // Few enough planes to be finished from the cache, and enough to repay the calls.
        planes_(conv_.output_plane() > 4096 ? 1 : round_up(4096 / conv_.output_plane(), Finisher::kRows)),
        bands_(ceil_div(conv_.groups, planes_)),
        threads_(threads_for(conv_.batch * bands_, gemm_nanoseconds(conv_.multiplications() * 4))) {}

  std::size_t workspace_bytes() const override { return 0; }
  bool uses_finisher() const override { return true; }

  void run(const void* source, const void* weight, void* result, std::byte* /*workspace*/,
           const Extras& extras) const override {
    parallel_for(conv_.batch * bands_, threads_, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t band = first; band < last; ++band) {
        const int64_t channel = band % bands_ * planes_;
        const int64_t plane = band / bands_ * conv_.groups + channel;
        const int64_t count = std::min(planes_, conv_.groups - channel);
        float* target = static_cast<float*>(result) + plane * conv_.output_plane();
        loop_({conv_.rows, conv_.columns, static_cast<const float*>(source) + plane * conv_.input_plane(),
               static_cast<const float*>(weight) + channel * conv_.filter_size(), target, count});
        if (extras.finisher) extras.finisher->finish(target, count, conv_.output_plane());
      }
    });
  }

 private:
  Convolution conv_;
  depthwise::PlanesLoop loop_;
  int64_t planes_;
  int64_t bands_;
  int threads_;
};

}  // namespace

bool suits_depthwise(const Convolution& c) {
  // A band is written out with its padding, and there is a list of taps for each phase.
  for (const Axis& axis : {c.rows, c.columns}) {
    if (axis.taps * axis.dilation > 64 || axis.padding > 64 || axis.stride > 8) return false;
  }
  return c.inputs == 1 && c.outputs == 1 && c.groups >= kPixel / 2;
}

BilinearPtr make_depthwise_convolution(ir::Prim prim, const Convolution& convolution) {
  if (prim == ir::Prim::ConvWeightGrad) return std::make_unique<WeightGradient>(convolution);
  const depthwise::PlanesLoop loop = depthwise::planes_loop(convolution.rows, convolution.columns);
  if (prim == ir::Prim::Conv && loop) return std::make_unique<PlanarForward>(convolution, loop);
  return std::make_unique<Forward>(convolution, /*is_transposed=*/prim == ir::Prim::ConvInputGrad);
}

}  // namespace treadle::cpu
