// A 3x3 convolution and its gradients as one matrix product for each of Winograd's points. A strip is one row of an
// image's tiles. The threads form a grid over blocks of strips and panels of output channels.
//
// The transforms add inputs together and take them apart again, so a result carries the rounding error of all of its
// window. That would turn an infinity into NaN, let inputs through a filter's zeros, and make a sum of terms of one
// sign cross zero. So the plain sum takes over unless the filters are dense and of mixed sign, and the result is
// finite.

#include <atomic>

#include "backends/cpu/dense/channels_last.hpp"
#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/dense/kept_weights.hpp"
#include "backends/cpu/dense/nhwc.hpp"
#include "backends/cpu/dense/winograd.hpp"
#include "backends/cpu/work_queues.hpp"

namespace treadle::cpu {
namespace {

using winograd::kPoints;
using winograd::Squares;
using winograd::Transform;

constexpr int64_t kTaps = 9;
constexpr int64_t kPanel = kPanelWidth;
/// Enough tiles to repay reading the weights, and few enough to stay in the cache.
constexpr int64_t kBlockTiles = 64;

/// Room for the points of `count` squares, as [point, square, channel].
struct Points {
  Points(int64_t count, int64_t channels) : stride(round_up(count * channels, 32) + 16) {}

  std::size_t bytes() const { return kPoints * stride * sizeof(float); }
  Squares from(float* data, int64_t first, int64_t channels) const {
    return {data + first * channels, 4 * stride, stride, channels};
  }

  /// An odd number of cache lines, so that the points of a square do not evict each other.
  int64_t stride;
};

/// The tiles of a band with `channels`, from its row `y` on.
Squares tiles_of(const ChannelsLast& layout, float* band, int64_t y, int64_t channels) {
  return {band + y * layout.columns * channels, layout.columns * channels, channels, 2 * channels};
}

/// Whether each of `width` filters has weights of both signs. `taps` are [depth, width].
bool are_of_mixed_sign(const float* taps, int64_t depth, int64_t width) {
  for (int64_t filter = 0; filter < width; ++filter) {
    bool has_positive = false;
    bool has_negative = false;
    for (int64_t tap = 0; !has_positive || !has_negative; ++tap) {
      if (tap == depth) return false;
      has_positive |= taps[tap * width + filter] > 0;
      has_negative |= taps[tap * width + filter] < 0;
    }
  }
  return true;
}

class WinogradKernel : public Bilinear {
 public:
  std::size_t workspace_bytes() const final {
    return std::max(shared_bytes_ + threads_ * own_.bytes(), fallback_->workspace_bytes());
  }

  void run(const void* a, const void* b, void* result, std::byte* workspace, const Extras& extras) const final {
    if (!try_to_run(static_cast<const float*>(a), static_cast<const float*>(b), static_cast<float*>(result), workspace,
                    extras)) {
      fallback_->run(a, b, result, workspace, extras);
    }
  }

 protected:
  WinogradKernel(const Convolution& convolution, BilinearPtr fallback)
      : conv_(convolution),
        fallback_(std::move(fallback)),
        strips_per_image_(ceil_div(conv_.rows.output, 2)),
        strip_tiles_(ceil_div(conv_.columns.output, 2)),
        strips_(conv_.batch * strips_per_image_),
        panels_(ceil_div(conv_.outputs, kPanel)),
        threads_(threads_for(strips_, gemm_nanoseconds(conv_.multiplications() / 2))),
        panel_parts_(choose_panel_parts()),
        blocks_(choose_blocks()),
        block_strips_(ceil_div(strips_, blocks_)),
        input_layout_{conv_.rows.input, conv_.columns.input, conv_.columns.padding, 2 * strip_tiles_ + 2},
        output_layout_{conv_.rows.output, conv_.columns.output, 0, 2 * strip_tiles_},
        input_points_(block_strips_ * strip_tiles_, conv_.inputs),
        output_points_(block_strips_ * strip_tiles_, kPanel),
        weight_points_(conv_.inputs, kPanel),
        queues_(threads_) {
    for (int part = 0; part < threads_; ++part)
      queues_.set_count(part, blocks_of(part).size() * panels_of(part).size());
    const int64_t band = (2 * std::min(block_strips_, strips_per_image_) + 2) * input_layout_.columns;
    band_at_ = own_.add(std::max(band * std::max(conv_.inputs, kPanel), conv_.inputs * kTaps * kPanel) * sizeof(float));
    inputs_at_ = own_.add(input_points_.bytes());
    outputs_at_ = own_.add(output_points_.bytes());
  }

  virtual bool try_to_run(const float* a, const float* b, float* result, std::byte* workspace,
                          const Extras& extras) const = 0;

  /// One thread, and its memory.
  struct Worker {
    int part;
    float* band;
    float* inputs;
    float* outputs;
  };

  int64_t block_parts() const { return threads_ / panel_parts_; }

  float* weight_slot(std::byte* workspace, int64_t index) const {
    return part_at<float>(workspace, index * weight_points_.bytes());
  }

  /// Calls `visit(block, panel, worker)` for the whole grid, with the block's input transformed. Returns whether every
  /// call returned true. If `is_shared`, a thread that is done helps the others.
  template <class Visitor>
  bool all_of_grid(const float* input, std::byte* workspace, bool is_shared, const Visitor& visit) const {
    std::atomic<bool> holds = true;
    queues_.run(is_shared, [&](int owner, int64_t item, WorkQueues::Worker& thread) {
      if (!holds) return;
      const Worker own = worker(thread.part, workspace);
      const Span panels = panels_of(owner);
      const int64_t block = blocks_of(owner).first + item / panels.size();
      if (std::exchange(thread.prepared, block) != block) transform_input(input, block, own);
      if (!visit(block, panels.first + item % panels.size(), own)) holds = false;
    });
    return holds;
  }

  Span blocks_of(int part) const { return even_part(blocks_, block_parts(), part / panel_parts_); }
  Span panels_of(int part) const { return even_part(panels_, panel_parts_, part % panel_parts_); }

  Worker worker(int part, std::byte* workspace) const {
    std::byte* own = workspace + shared_bytes_ + part * own_.bytes();
    return {part, part_at<float>(own, band_at_), part_at<float>(own, inputs_at_), part_at<float>(own, outputs_at_)};
  }

  int64_t width_of(int64_t panel) const { return std::min(kPanel, conv_.outputs - panel * kPanel); }
  int64_t tiles_in(int64_t block) const { return even_part(strips_, blocks_, block).size() * strip_tiles_; }
  int64_t output_offset(int64_t image, int64_t panel) const {
    return (image * conv_.outputs + panel * kPanel) * conv_.output_plane();
  }

  /// Calls `visit(image, rows, tile)` for the output rows that `block` has of each image; `tile` is their first.
  template <class Visitor>
  void for_each_band(int64_t block, const Visitor& visit) const {
    const Span strips = even_part(strips_, blocks_, block);
    for (int64_t strip = strips.first, count = 0; strip < strips.last; strip += count) {
      const int64_t first = strip % strips_per_image_;
      count = std::min(strips.last - strip, strips_per_image_ - first);
      visit(strip / strips_per_image_, Span{2 * first, 2 * (first + count)}, (strip - strips.first) * strip_tiles_);
    }
  }

  void transform_input(const float* input, int64_t block, const Worker& own) const {
    const int64_t channels = conv_.inputs;
    for_each_band(block, [&](int64_t image, Span rows, int64_t tile) {
      const int64_t top = rows.first - conv_.rows.padding;
      const auto fill = conv_.reads_nhwc ? &ChannelsLast::pad : &ChannelsLast::gather;
      (input_layout_.*fill)(input + image * channels * conv_.input_plane(), {top, top + rows.size() + 2}, channels,
                            own.band);
      for (int64_t y = 0; y < rows.size(); y += 2, tile += strip_tiles_) {
        transform(Transform::Input, tiles_of(input_layout_, own.band, y, channels),
                  input_points_.from(own.inputs, tile, channels), strip_tiles_, channels);
      }
    });
  }

  Convolution conv_;
  BilinearPtr fallback_;
  int64_t strips_per_image_;
  int64_t strip_tiles_;
  int64_t strips_;
  int64_t panels_;
  int threads_;
  int panel_parts_;
  int64_t blocks_;
  int64_t block_strips_;
  ChannelsLast input_layout_;
  ChannelsLast output_layout_;
  Points input_points_;
  Points output_points_;
  /// Of one panel.
  Points weight_points_;
  /// The start of the workspace holds the points of weights.
  std::size_t shared_bytes_ = 0;

 private:
  /// Threads that divide the panels each transform all the input, which pays where the weights outweigh it.
  int choose_panel_parts() const {
    if (strips_ * strip_tiles_ > 2 * threads_ * conv_.outputs) return 1;
    int parts = static_cast<int>(std::clamp<int64_t>(panels_ / 2, 1, threads_));
    while (threads_ % parts != 0) --parts;
    return parts;
  }

  int64_t choose_blocks() const {
    const int64_t fitting = std::max<int64_t>(kBlockTiles / strip_tiles_, 1);
    return std::min(strips_, round_up(ceil_div(strips_, fitting), block_parts()));
  }

  WorkQueues queues_;
  WorkspaceLayout own_;
  std::size_t band_at_ = 0;
  std::size_t inputs_at_ = 0;
  std::size_t outputs_at_ = 0;
};

/// output [tile, out] = input [tile, in] times weight [in, out]
class Forward final : public WinogradKernel {
 public:
  /// With `is_reversed` the weight is [in, out, 3, 3], and its taps are read backwards.
  Forward(const Convolution& convolution, bool is_reversed, BilinearPtr fallback)
      : WinogradKernel(convolution, std::move(fallback)), is_reversed_(is_reversed) {
    shared_bytes_ = (blocks_ == 1 ? threads_ : panels_) * weight_points_.bytes();
  }

  bool uses_finisher() const override { return !is_reversed_; }

 private:
  bool try_to_run(const float* input, const float* weight, float* output, std::byte* workspace,
                  const Extras& extras) const override {
    const auto transform_all = [&](std::byte* points) {
      std::atomic<bool> suits = true;
      parallel_for(panels_, threads_, [&](int64_t first, int64_t last, int part) {
        float* taps = worker(part, workspace).band;
        for (int64_t panel = first; panel < last && suits; ++panel) {
          if (!transform_weight(weight, panel, taps, weight_slot(points, panel))) suits = false;
        }
      });
      return suits.load();
    };
    const KeptWeights* kept = KeptWeights::of(is_reversed_ ? nullptr : extras.weights,
                                              {KeptWeights::Form::Winograd, weight, conv_.inputs, conv_.outputs},
                                              panels_ * weight_points_.bytes(), transform_all);
    // Weights that serve a single block are transformed when they are needed, and never leave the cache.
    const bool is_ready = kept || blocks_ > 1;
    if (kept ? !kept->data() : is_ready && !transform_all(workspace)) return false;
    return all_of_grid(input, workspace, /*is_shared=*/true, [&](int64_t block, int64_t panel, const Worker& own) {
      float* weights = weight_slot(kept ? kept->data() : workspace, is_ready ? panel : own.part);
      if (!is_ready && !transform_weight(weight, panel, own.band, weights)) return false;
      multiply_points(weights, block, panel, own);
      return write_output(output, block, panel, own, extras.finisher);
    });
  }

  /// Returns whether the panel's filters suit the method.
  bool transform_weight(const float* weight, int64_t panel, float* taps, float* points) const {
    const int64_t width = width_of(panel);
    const int64_t depth = conv_.filter_size();
    const CopyLoop copy = input_layout_.copy;
    Squares squares{taps, 3 * width, width, kTaps * width};
    if (is_reversed_) {
      for (int64_t in = 0; in < conv_.inputs; ++in) {
        copy(taps + in * kTaps * width, {width, 1}, weight + (in * conv_.outputs + panel * kPanel) * kTaps, {1, kTaps},
             kTaps, width);
      }
      squares = {taps + (kTaps - 1) * width, -squares.row, -squares.column, squares.next};
    } else {
      copy(taps, {width, 1}, weight + panel * kPanel * depth, {1, depth}, depth, width);
    }
    return are_of_mixed_sign(taps, depth, width) &&
           transform(Transform::Weight, squares, weight_points_.from(points, 0, width), conv_.inputs, width);
  }

  void multiply_points(const float* weights, int64_t block, int64_t panel, const Worker& own) const {
    const int64_t width = width_of(panel);
    for (int64_t point = 0; point < kPoints; ++point) {
      const Matrix<float> a{own.inputs + point * input_points_.stride, true, conv_.inputs};
      const Matrix<float> b{weights + point * weight_points_.stride, true, width};
      float* c = own.outputs + point * output_points_.stride;
      multiply_by_panel({tiles_in(block), width, conv_.inputs, a, b, c, width, /*accumulate=*/false, nullptr,
                         b.data + weight_points_.stride});
    }
  }

  bool write_output(float* output, int64_t block, int64_t panel, const Worker& own, const Finisher* finisher) const {
    const int64_t width = width_of(panel);
    bool is_finite = true;
    for_each_band(block, [&](int64_t image, Span rows, int64_t tile) {
      rows.last = std::min(rows.last, conv_.rows.output);
      for (int64_t y = 0; y < rows.size(); y += 2, tile += strip_tiles_) {
        // A planar result is transposed a strip at a time, from the first cache.
        const Squares tiles = tiles_of(output_layout_, own.band, conv_.writes_nhwc ? y : 0, width);
        is_finite &=
            transform(Transform::Output, output_points_.from(own.outputs, tile, width), tiles, strip_tiles_, width);
        if (conv_.writes_nhwc) continue;
        output_layout_.scatter(own.band, {rows.first + y, rows.first + y + 2}, width,
                               output + output_offset(image, panel));
      }
      if (conv_.writes_nhwc) {
        const int64_t row = output_layout_.columns * width;
        nhwc::Band band{conv_.rows, conv_.columns, rows, {panel * kPanel, panel * kPanel + width}};
        band.source = {own.band - rows.first * row - band.channels.first, row, width};
        band.aim(output, image, conv_.outputs, finisher);
        nhwc::copy(band);
        band.finish(finisher);
      } else if (finisher) {
        finisher->finish(output + output_offset(image, panel) + rows.first * conv_.columns.output, width,
                         rows.size() * conv_.columns.output);
      }
    });
    return is_finite;
  }

  bool is_reversed_;
};

/// weight gradient [in, out] = the sum of input [in, tile] times gradient [tile, out]. Each row of the grid sums its
/// own blocks, and the rows' sums are added in order.
class WeightGradient final : public WinogradKernel {
 public:
  WeightGradient(const Convolution& convolution, BilinearPtr fallback)
      : WinogradKernel(convolution, std::move(fallback)) {
    shared_bytes_ = (blocks_ == 1 ? threads_ : block_parts() * panels_) * weight_points_.bytes();
  }

 private:
  bool try_to_run(const float* input, const float* gradient, float* result, std::byte* workspace,
                  const Extras& /*extras*/) const override {
    std::atomic<bool> is_finite =
        all_of_grid(input, workspace, /*is_shared=*/false, [&](int64_t block, int64_t panel, const Worker& own) {
          float* sums = weight_slot(workspace, blocks_ == 1 ? own.part : own.part / panel_parts_ * panels_ + panel);
          transform_gradient(gradient, block, panel, own);
          multiply_points(sums, block, panel, own);
          return blocks_ > 1 || write_result(sums, panel, own.band, result);
        });
    if (blocks_ == 1) return is_finite;
    parallel_for(panels_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t panel = first; panel < last; ++panel) {
        float* sums = weight_slot(workspace, panel);
        for (int64_t row = 1; row < block_parts(); ++row)
          add_points(sums, weight_slot(workspace, row * panels_ + panel), panel);
        if (!write_result(sums, panel, worker(part, workspace).band, result)) is_finite = false;
      }
    });
    return is_finite;
  }

  void transform_gradient(const float* gradient, int64_t block, int64_t panel, const Worker& own) const {
    const int64_t width = width_of(panel);
    for_each_band(block, [&](int64_t image, Span rows, int64_t tile) {
      for (int64_t y = rows.first; y < rows.last; y += 2, tile += strip_tiles_) {
        output_layout_.gather(gradient + output_offset(image, panel), {y, y + 2}, width, own.band);
        transform(Transform::OutputGradient, tiles_of(output_layout_, own.band, 0, width),
                  output_points_.from(own.outputs, tile, width), strip_tiles_, width);
      }
    });
  }

  void multiply_points(float* sums, int64_t block, int64_t panel, const Worker& own) const {
    const int64_t width = width_of(panel);
    for (int64_t point = 0; point < kPoints; ++point) {
      const Matrix<float> a{own.inputs + point * input_points_.stride, false, conv_.inputs};
      const Matrix<float> b{own.outputs + point * output_points_.stride, true, width};
      float* c = sums + point * weight_points_.stride;
      multiply_by_panel({conv_.inputs, width, tiles_in(block), a, b, c, width, block > blocks_of(own.part).first});
    }
  }

  void add_points(float* sums, const float* terms, int64_t panel) const {
    const MapLoop add = arithmetic_loop(ir::Prim::Add, DType::Float32, 0);
    for (int64_t at = 0; at < kPoints * weight_points_.stride; at += weight_points_.stride) {
      add(sums + at, sums + at, terms + at, nullptr, conv_.inputs * width_of(panel));
    }
  }

  bool write_result(float* sums, int64_t panel, float* taps, float* result) const {
    const int64_t width = width_of(panel);
    const int64_t depth = conv_.filter_size();
    const bool is_finite = transform(Transform::WeightGradient, weight_points_.from(sums, 0, width),
                                     {taps, 3 * width, width, kTaps * width}, conv_.inputs, width);
    input_layout_.copy(result + panel * kPanel * depth, {depth, 1}, taps, {1, width}, width, depth);
    return is_finite;
  }
};

}  // namespace

bool suits_winograd(const Convolution& c) {
  for (const Axis& axis : {c.rows, c.columns}) {
    if (axis.taps != 3 || axis.stride != 1 || axis.dilation != 1 || axis.padding > 2 || axis.output < 4) return false;
  }
  if (c.groups != 1 || c.inputs % kChannelUnit != 0 || c.outputs % kChannelUnit != 0) return false;
  // With fewer outputs, transforming the weights costs what the products save, and so does reading a large transform.
  return c.batch * c.output_plane() >= (c.weight_count() < (1 << 20) ? 48 : 64);
}

BilinearPtr make_winograd_convolution(ir::Prim prim, const Convolution& convolution) {
  BilinearPtr fallback = convolution.reads_nhwc || convolution.writes_nhwc
                             ? make_nhwc_convolution(convolution)
                             : make_direct_convolution(prim, DType::Float32, convolution);
  if (prim == ir::Prim::ConvWeightGrad) return std::make_unique<WeightGradient>(convolution, std::move(fallback));
  const bool is_reversed = prim == ir::Prim::ConvInputGrad;
  return std::make_unique<Forward>(is_reversed ? convolution.reversed() : convolution, is_reversed,
                                   std::move(fallback));
}

}  // namespace treadle::cpu
