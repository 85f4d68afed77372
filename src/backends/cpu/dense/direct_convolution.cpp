// Convolutions as matrix products on unfolded bands of an image. The threads divide the bands of all the images.

#include <algorithm>
#include <numeric>
#include <vector>

#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/dense/grid.hpp"
#include "backends/cpu/dense/unfolding.hpp"
#include "backends/cpu/parallel.hpp"

namespace treadle::cpu {
namespace {

/// What the kernels share. An "image" here is the channels of one group of one sample.
class DirectKernel : public Bilinear {
 protected:
  explicit DirectKernel(const Convolution& convolution)
      : conv_(convolution),
        images_(conv_.batch * conv_.groups),
        // Unfolding costs about as much as a few more output channels.
        threads_(threads_for(images_ * conv_.rows.output,
                             gemm_nanoseconds(conv_.multiplications() * (conv_.outputs + 4) / conv_.outputs))) {}

  int64_t threads_per_image() const { return ceil_div<int64_t>(threads_, images_); }
  /// Where the first channel of `image` has its output row `row`.
  int64_t output_offset(int64_t image, int64_t row) const {
    return image * conv_.outputs * conv_.output_plane() + row * conv_.columns.output;
  }
  int64_t input_offset(int64_t image) const { return image * conv_.inputs * conv_.input_plane(); }

  Convolution conv_;
  int64_t images_;
  int threads_;
  /// The memory of each thread.
  WorkspaceLayout own_;
};

/// The kernels that unfold the input.
template <class T>
class UnfoldingKernel : public DirectKernel {
 public:
  std::size_t workspace_bytes() const override { return threads_ * own_.bytes(); }

 protected:
  /// What the threads divide of one image.
  enum class Division : std::uint8_t { Bands, Filters, Either };

  UnfoldingKernel(const Convolution& convolution, Division division)
      : DirectKernel(convolution),
        filter_parts_(division == Division::Either
                          ? Grid(images_, conv_.outputs, conv_.output_plane(), threads_, Finisher::kRows).row_blocks()
                          : 1),
        unfolding_(conv_.inputs, conv_.rows, conv_.columns,
                   division == Division::Filters ? 1 : ceil_div(threads_per_image(), filter_parts_)),
        sheets_at_(own_.add(unfolding_.size() * sizeof(T))) {
    const int64_t longest = std::max({conv_.outputs, conv_.output_plane(), unfolding_.depth()});
    scratch_at_ = own_.add(gemm_scratch_bytes(longest, longest, sizeof(T)));
  }

  /// Some output rows of one image.
  struct Band {
    int64_t group;
    int64_t positions;
    /// Where the band starts in the output.
    int64_t offset;
    /// The unfolded input: [filter, positions].
    Matrix<T> patches;
    std::byte* scratch;
  };

  int64_t band_count() const { return images_ * unfolding_.bands(); }

  Band unfold_band(int64_t index, const void* input, std::byte* workspace, int part) const {
    std::byte* own = workspace + part * own_.bytes();
    const int64_t image = index / unfolding_.bands();
    const Span rows = unfolding_.band(index % unfolding_.bands());
    return {image % conv_.groups, rows.size() * conv_.columns.output, output_offset(image, rows.first),
            unfold(unfolding_, static_cast<const T*>(input) + input_offset(image), rows, part_at<T>(own, sheets_at_)),
            own + scratch_at_};
  }

  /// The band's part of the output gradient: [out, positions].
  Matrix<T> gradients_of(const Band& band, const void* gradient) const {
    return {static_cast<const T*>(gradient) + band.offset, true, conv_.output_plane()};
  }

  int64_t filter_parts_;
  Unfolding unfolding_;
  std::size_t sheets_at_;
  std::size_t scratch_at_ = 0;
};

/// output [out, positions] = weight [out, filter] times unfolded input [filter, positions]
template <class T>
class Forward final : public UnfoldingKernel<T> {
 public:
  explicit Forward(const Convolution& convolution)
      : UnfoldingKernel<T>(convolution, UnfoldingKernel<T>::Division::Either), in_order_(suits_nhwc(convolution)) {}

  bool uses_finisher() const override { return true; }

  void run(const void* input, const void* weight, void* output, std::byte* workspace,
           const Extras& extras) const override {
    const Convolution& conv = this->conv_;
    const int64_t depth = conv.filter_size();
    const int64_t bands = this->band_count();
    parallel_for(this->filter_parts_ * bands, this->threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t index = first; index < last; ++index) {
        const auto band = this->unfold_band(index % bands, input, workspace, part);
        const Span own = even_part(conv.outputs, this->filter_parts_, index / bands, Finisher::kRows);
        const T* filters = static_cast<const T*>(weight) + (band.group * conv.outputs + own.first) * depth;
        T* target = static_cast<T*>(output) + band.offset + own.first * conv.output_plane();
        Gemm<T> gemm{own.size(), band.positions,     depth, {filters, true, depth}, band.patches,
                     target,     conv.output_plane()};
        gemm.finisher = extras.finisher;
        gemm.in_order = in_order_;
        multiply(gemm, band.scratch);
      }
    });
  }

 private:
  bool in_order_;
};

/// transposed weight gradient [filter, out] = the sum of unfolded input [filter, positions] times gradient
/// [positions, out]. Each thread sums its own bands, and the threads' sums are added in order.
template <class T>
class WeightGradientByBands final : public UnfoldingKernel<T> {
  using UnfoldingKernel<T>::conv_;
  using UnfoldingKernel<T>::own_;
  using UnfoldingKernel<T>::threads_;

 public:
  explicit WeightGradientByBands(const Convolution& convolution)
      : UnfoldingKernel<T>(convolution, UnfoldingKernel<T>::Division::Bands),
        sums_at_(own_.add(conv_.weight_count() * sizeof(T))) {}

  void run(const void* input, const void* gradient, void* result, std::byte* workspace,
           const Extras& /*extras*/) const override {
    const int64_t depth = conv_.filter_size();
    parallel_for(this->band_count(), threads_, [&](int64_t first, int64_t last, int part) {
      T* sums = part_at<T>(workspace, part * own_.bytes() + sums_at_);
      std::fill_n(sums, conv_.weight_count(), T{0});
      for (int64_t index = first; index < last; ++index) {
        const auto band = this->unfold_band(index, input, workspace, part);
        const Matrix<T> gradients = this->gradients_of(band, gradient).transposed();
        T* target = sums + band.group * depth * conv_.outputs;
        multiply(Gemm<T>{depth, conv_.outputs, band.positions, band.patches, gradients, target, conv_.outputs, true},
                 band.scratch);
      }
    });
    gather_sums(workspace, static_cast<T*>(result));
  }

 private:
  void gather_sums(std::byte* workspace, T* result) const {
    const int64_t filters = conv_.groups * conv_.outputs;
    const int64_t depth = conv_.filter_size();
    const int threads = threads_for(filters, conv_.weight_count() * threads_);
    parallel_for(filters, threads, [&](int64_t first, int64_t last, int /*part*/) {
      std::fill(result + first * depth, result + last * depth, T{0});
      for (int part = 0; part < threads_; ++part) {
        const T* sums = part_at<T>(workspace, part * own_.bytes() + sums_at_);
        for (int64_t filter = first; filter < last; ++filter) {
          const T* column = sums + filter / conv_.outputs * depth * conv_.outputs + filter % conv_.outputs;
          for (int64_t p = 0; p < depth; ++p) result[filter * depth + p] += column[p * conv_.outputs];
        }
      }
    });
  }

  std::size_t sums_at_;
};

/// weight gradient [out, filter] = the sum of gradient [out, positions] times unfolded input [positions, filter]. Where
/// there are many weights and few positions, each thread unfolds every band but sums only its own filters.
template <class T>
class WeightGradientByFilters final : public UnfoldingKernel<T> {
 public:
  explicit WeightGradientByFilters(const Convolution& convolution)
      : UnfoldingKernel<T>(convolution, UnfoldingKernel<T>::Division::Filters) {
    this->threads_ = threads_for(ceil_div(convolution.outputs, 16), gemm_nanoseconds(convolution.multiplications()));
  }

  void run(const void* input, const void* gradient, void* result, std::byte* workspace,
           const Extras& /*extras*/) const override {
    const int64_t outputs = this->conv_.outputs;
    const int64_t depth = this->conv_.filter_size();
    const int64_t bands = this->unfolding_.bands();
    parallel_for(outputs, this->threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t index = 0; index < this->band_count(); ++index) {
        const auto band = this->unfold_band(index, input, workspace, part);
        const Matrix<T> gradients = this->gradients_of(band, gradient).from(first, 0);
        T* target = static_cast<T*>(result) + (band.group * outputs + first) * depth;
        const bool is_begun = index != band.group * bands;
        multiply(
            Gemm<T>{last - first, depth, band.positions, gradients, band.patches.transposed(), target, depth, is_begun},
            band.scratch);
      }
    });
  }
};

/// The input's rows fall into phases, a stride apart, each of which only some of the row taps reach. For one phase,
/// sheets [in, column tap, positions] = weight [in, column tap; out, row tap] times the gradient unfolded along its
/// rows. Folding the sheets along the columns then gives those rows of the result.
template <class T>
class InputGradient final : public DirectKernel {
 public:
  explicit InputGradient(const Convolution& convolution) : DirectKernel(convolution) {
    const Axis& rows = conv_.rows;
    const int64_t common = std::gcd(rows.stride, rows.dilation);
    period_ = rows.stride / common;
    std::size_t sheet_elements = 0;
    int64_t widest = 0;
    int64_t weights = 0;
    int64_t rows_reached = 0;
    for (int64_t tap = 0; tap < std::min(period_, rows.taps); ++tap) {
      const int64_t first_row = (rows.position(0, tap) % rows.stride + rows.stride) % rows.stride;
      if (first_row >= rows.input) continue;
      const int64_t taps = ceil_div(rows.taps - tap, period_);
      const int64_t last_tap = tap + (taps - 1) * period_;
      const Axis reversed{.input = rows.output,
                          .output = ceil_div(rows.input - first_row, rows.stride),
                          .taps = taps,
                          .dilation = rows.dilation / common,
                          .padding = (rows.position(0, last_tap) - first_row) / rows.stride};
      const Axis unchanged{conv_.columns.output, conv_.columns.output};
      phases_.push_back(
          {Unfolding(conv_.outputs, reversed, unchanged, threads_per_image()), first_row, last_tap, weights});
      const Unfolding& unfolding = phases_.back().unfolding;
      weights += conv_.groups * sheet_count() * unfolding.depth();
      sheet_elements = std::max<std::size_t>(sheet_elements, unfolding.size());
      widest = std::max(widest, unfolding.band_rows * conv_.columns.output);
      bands_ = std::max(bands_, unfolding.bands());
      rows_reached += reversed.output;
    }
    reaches_every_row_ = rows_reached == rows.input;
    weights_bytes_ = is_arranged_already() ? 0 : round_up(weights * sizeof(T), 64);
    unfolded_at_ = own_.add(sheet_elements * sizeof(T));
    sheets_at_ = own_.add(sheet_count() * widest * sizeof(T) + 2 * kFoldingMargin) + kFoldingMargin;
    scratch_at_ = own_.add(gemm_scratch_bytes(widest, conv_.outputs * rows.taps, sizeof(T)));
  }

  std::size_t workspace_bytes() const override { return weights_bytes_ + threads_ * own_.bytes(); }

  void run(const void* gradient, const void* weight, void* result, std::byte* workspace,
           const Extras& /*extras*/) const override {
    const T* weights = static_cast<const T*>(weight);
    if (!is_arranged_already()) {
      for (const Phase& phase : phases_) arrange(phase, weights, part_at<T>(workspace, 0) + phase.weights_at);
      weights = part_at<T>(workspace, 0);
    }
    if (!reaches_every_row_) std::fill_n(static_cast<T*>(result), input_offset(images_), T{0});
    parallel_for(images_ * bands_, threads_, [&](int64_t first, int64_t last, int part) {
      for (int64_t item = first; item < last; ++item) {
        for (const Phase& phase : phases_) {
          run_band(phase, item / bands_, item % bands_, static_cast<const T*>(gradient), weights + phase.weights_at,
                   static_cast<T*>(result), workspace + weights_bytes_ + part * own_.bytes());
        }
      }
    });
  }

 private:
  struct Phase {
    Unfolding unfolding;
    int64_t first_row;
    /// The unfolding's taps run from this one backwards.
    int64_t last_tap;
    int64_t weights_at;
  };

  int64_t sheet_count() const { return conv_.inputs * conv_.columns.taps; }
  bool is_arranged_already() const { return conv_.rows.taps == 1; }

  /// Writes the phase's weights as [group, out, row tap, in, column tap].
  void arrange(const Phase& phase, const T* weight, T* arranged) const {
    const int64_t width = conv_.columns.taps;
    for (int64_t filter = 0; filter < conv_.groups * conv_.outputs; ++filter) {
      for (int64_t tap = phase.last_tap; tap >= 0; tap -= period_) {
        const T* row = weight + filter * conv_.filter_size() + tap * width;
        for (int64_t channel = 0; channel < conv_.inputs; ++channel, row += conv_.rows.taps * width) {
          for (int64_t j = 0; j < width; ++j) *arranged++ = row[j];
        }
      }
    }
  }

  void run_band(const Phase& phase, int64_t image, int64_t index, const T* gradient, const T* weights, T* result,
                std::byte* own) const {
    const Unfolding& unfolding = phase.unfolding;
    if (index >= unfolding.bands()) return;
    const Span band = unfolding.band(index);
    const int64_t positions = band.size() * conv_.columns.output;
    const int64_t row_stride = conv_.rows.stride * conv_.columns.input;
    T* target = result + input_offset(image) + phase.first_row * conv_.columns.input + band.first * row_stride;
    const bool needs_folding = !conv_.columns.is_identity() || conv_.rows.stride != 1;
    T* sheets = part_at<T>(own, sheets_at_);
    const Matrix<T> filters{weights + image % conv_.groups * unfolding.depth() * sheet_count(), false, sheet_count()};
    const Matrix<T> patches =
        unfold(unfolding, gradient + output_offset(image, 0), band, part_at<T>(own, unfolded_at_));
    multiply(Gemm<T>{sheet_count(), positions, unfolding.depth(), filters, patches, needs_folding ? sheets : target,
                     needs_folding ? positions : conv_.input_plane()},
             own + scratch_at_);
    if (needs_folding) {
      fold(Folding<T>{conv_.columns, conv_.inputs, band.size(), sheets, target, conv_.input_plane(), row_stride});
    }
  }

  /// Row taps this far apart reach the same phase.
  int64_t period_ = 1;
  std::vector<Phase> phases_;
  int64_t bands_ = 1;
  bool reaches_every_row_ = true;
  std::size_t weights_bytes_ = 0;
  std::size_t unfolded_at_ = 0;
  std::size_t sheets_at_ = 0;
  std::size_t scratch_at_ = 0;
};

template <class T>
BilinearPtr make_kernel(ir::Prim prim, const Convolution& convolution) {
  if (prim == ir::Prim::Conv) return std::make_unique<Forward<T>>(convolution);
  if (prim == ir::Prim::ConvInputGrad) return std::make_unique<InputGradient<T>>(convolution);
  const bool has_few_positions = convolution.batch * convolution.output_plane() < 5 * convolution.outputs;
  if (has_few_positions) return std::make_unique<WeightGradientByFilters<T>>(convolution);
  return std::make_unique<WeightGradientByBands<T>>(convolution);
}

}  // namespace

BilinearPtr make_direct_convolution(ir::Prim prim, DType dtype, const Convolution& convolution) {
  // One row is also one column, along which taps share their sheets and bands divide the work.
  Convolution upright = convolution;
  if (upright.rows.input == 1 && upright.rows.is_identity()) {
    upright.rows = upright.columns;
    upright.columns = {};
  }
  return dtype == DType::Float32 ? make_kernel<float>(prim, upright) : make_kernel<double>(prim, upright);
}

}  // namespace treadle::cpu
