// A convolution whose input or result has its channels last. The threads divide the rows of all the images, or where
// the filters outweigh those, the output channels. A side that is planar is transposed a band at a time.

#include <vector>

#include "backends/cpu/dense/blocking.hpp"
#include "backends/cpu/dense/convolution.hpp"
#include "backends/cpu/dense/grid.hpp"
#include "backends/cpu/dense/kept_weights.hpp"
#include "backends/cpu/dense/nhwc.hpp"
#include "backends/cpu/dense/planar_depthwise.hpp"
#include "backends/cpu/work_queues.hpp"

namespace treadle::cpu {
namespace {

class NhwcConvolution final : public Bilinear {
 public:
  explicit NhwcConvolution(const Convolution& convolution)
      : conv_(convolution),
        is_depthwise_(conv_.groups > 1),
        inputs_(conv_.groups * conv_.inputs),
        outputs_(conv_.groups * conv_.outputs),
        threads_(threads_for(conv_.batch * conv_.rows.output,
                             gemm_nanoseconds(conv_.multiplications() * (is_depthwise_ ? 4 : 1)))),
        channel_parts_(choose_channel_parts()),
        band_rows_(choose_band_rows()),
        filters_bytes_(round_up(outputs_, kChannelUnit) * conv_.filter_size() * sizeof(float)),
        queues_(threads_) {
    const bool is_padded = !is_depthwise_ && (conv_.filter_size() > inputs_ || has_padding());
    copies_source_ = is_padded || !conv_.reads_nhwc;
    keeps_planes_ = !conv_.reads_nhwc && !is_depthwise_ && inputs_ < kChannelUnit;
    const int64_t margin = is_padded ? conv_.columns.padding : 0;
    // An odd number of cache lines, so that the pixels of a window do not evict each other.
    const int64_t pixel = keeps_planes_ ? 1 : widened_stride(inputs_);
    layout_ = {conv_.rows.input, conv_.columns.input, margin, conv_.columns.input + 2 * margin, pixel};
    plane_ = copies_source_ ? sources_of({0, band_rows_}).size() * layout_.columns * pixel : 0;
    own_.add(plane_ * (keeps_planes_ ? inputs_ : 1) * sizeof(float));
    staged_at_ = own_.add(conv_.writes_nhwc ? 0 : band_rows_ * conv_.columns.output * staged_pixel() * sizeof(float));
    if (is_padded || keeps_planes_) list_offsets();
    for (int part = 0; part < threads_; ++part)
      queues_.set_count(part, std::ssize(pieces_.emplace_back(pieces_of(part))));
  }

  std::size_t workspace_bytes() const override { return filters_bytes_ + threads_ * own_.bytes(); }
  bool uses_finisher() const override { return true; }

  void run(const void* input, const void* weight, void* output, std::byte* workspace,
           const Extras& extras) const override {
    const float* filters = packed(static_cast<const float*>(weight), extras.weights, workspace);
    queues_.run(/*steals=*/true, [&](int owner, int64_t item, WorkQueues::Worker& worker) {
      const Piece& piece = pieces_[owner][item];
      std::byte* own = workspace + filters_bytes_ + worker.part * own_.bytes();
      const float* image = static_cast<const float*>(input) + piece.image * inputs_ * conv_.input_plane();
      const int64_t line = piece.image * conv_.rows.output + piece.rows.first;
      if (copies_source_ && std::exchange(worker.prepared, line) != line)
        copy_source(image, piece.rows, part_at<float>(own, 0));
      const nhwc::Band band{conv_.rows,
                            conv_.columns,
                            piece.rows,
                            piece.channels,
                            source_of(image, piece.rows, part_at<float>(own, 0)),
                            filters,
                            conv_.filter_size()};
      run_piece(piece, band, static_cast<float*>(output), extras.finisher, own);
    });
  }

 private:
  /// What a thread does at one time: some channels of a band.
  struct Piece {
    int64_t image;
    Span rows;
    Span channels;
    /// For how many channels, from its first on, the filters are not in the cache yet.
    int64_t channels_ahead;
    bool fetches_next_band;
  };

  bool has_padding() const { return conv_.rows.padding > 0 || conv_.columns.padding > 0; }
  int64_t staged_pixel() const { return widened_stride(outputs_); }

  Span sources_of(Span rows) const {
    return {conv_.rows.position(rows.first, 0), conv_.rows.position(rows.last - 1, conv_.rows.taps - 1) + 1};
  }

  int choose_channel_parts() const {
    const int64_t units = ceil_div(outputs_, kChannelUnit);
    // A thread's time: reading a filter or a pixel costs as much as using it this many more times.
    const auto cost = [&](int parts) {
      const int64_t pixels =
          ceil_div<int64_t>(conv_.batch * conv_.rows.output, threads_ / parts) * conv_.columns.output;
      const int64_t channels = ceil_div<int64_t>(units, parts) * kChannelUnit;
      return 1.0 * (pixels + (is_depthwise_ ? 1 : 8)) * (channels + 16);
    };
    int best = 1;
    for (int parts = 2; parts <= std::min<int64_t>(threads_, units); ++parts) {
      if (threads_ % parts == 0 && cost(parts) < cost(best)) best = parts;
    }
    return best;
  }

  /// A band's input stays in the second cache while the filters pass. More pixels than repay those gain nothing.
  int64_t choose_band_rows() const {
    constexpr int64_t kEnoughPixels = 112;
    const int64_t spread = conv_.filter_size() > conv_.inputs ? conv_.rows.stride * conv_.columns.stride : 1;
    const int64_t pixels = std::min(block_bytes() / (inputs_ * spread * int64_t{sizeof(float)}), kEnoughPixels);
    return std::clamp<int64_t>(ceil_div(pixels, conv_.columns.output), 1, conv_.rows.output);
  }

  std::vector<Piece> pieces_of(int part) const {
    constexpr int64_t kPanel = 3 * kChannelUnit;
    constexpr double kEnoughMultiplications = 1e6;
    const int64_t height = conv_.rows.output;
    const Span lines = even_part(conv_.batch * height, threads_ / channel_parts_, part / channel_parts_);
    const Span all = even_part(outputs_, channel_parts_, part % channel_parts_, kChannelUnit);
    const bool filters_stay = all.size() * conv_.filter_size() * int64_t{sizeof(float)} < block_bytes();
    const double work = 1.0 * band_rows_ * conv_.columns.output * all.size() * conv_.filter_size();
    const auto cuts =
        static_cast<int64_t>(std::clamp<double>(work / kEnoughMultiplications, 1, ceil_div(all.size(), kPanel)));
    std::vector<Piece> pieces;
    for (int64_t line = lines.first, rows = 0; line < lines.last; line += rows) {
      const int64_t left = std::min(lines.last - line, height - line % height);
      rows = ceil_div(left, ceil_div(left, band_rows_));
      for (int64_t cut = 0; cut < cuts; ++cut) {
        const Span some = even_part(all.size(), cuts, cut, kChannelUnit);
        const bool is_cold = line == lines.first || !filters_stay;
        pieces.push_back({line / height,
                          {line % height, line % height + rows},
                          {all.first + some.first, all.first + some.last},
                          is_cold ? all.size() - some.first : 0,
                          cut + 1 == cuts});
      }
    }
    return pieces;
  }

  void list_offsets() {
    const int64_t pixel = layout_.pixel;
    for (int64_t channel = 0; channel < inputs_; ++channel) {
      for (int64_t down = 0; down < conv_.rows.taps; ++down) {
        const int64_t row =
            channel * (keeps_planes_ ? plane_ : 1) + down * conv_.rows.dilation * layout_.columns * pixel;
        for (int64_t across = 0; across < conv_.columns.taps; ++across)
          offsets_.push_back(row + across * conv_.columns.dilation * pixel);
      }
    }
  }

  /// The filters as the loops read them: the copy that the buffer keeps, or else one in the workspace.
  const float* packed(const float* weight, Buffer* buffer, std::byte* workspace) const {
    const int64_t depth = conv_.filter_size();
    const auto pack = [&](std::byte* memory) {
      const int64_t units = ceil_div(outputs_, kChannelUnit);
      const ChannelsLast filter{1, depth, 0, depth};
      parallel_for(units, threads_for(units, conv_.weight_count() / 4), [&](int64_t first, int64_t last, int /*part*/) {
        for (int64_t channel = first * kChannelUnit; channel < last * kChannelUnit; channel += kChannelUnit) {
          filter.gather(weight + channel * depth, {0, 1}, std::min(kChannelUnit, outputs_ - channel),
                        part_at<float>(memory, 0) + channel * depth);
        }
      });
      return true;
    };
    const KeptWeights* kept =
        KeptWeights::of(buffer, {KeptWeights::Form::Packed, weight, depth, outputs_}, filters_bytes_, pack);
    if (!kept) pack(workspace);
    return part_at<float>(kept ? kept->data() : workspace, 0);
  }

  void copy_source(const float* image, Span output_rows, float* copy) const {
    const Span rows = sources_of(output_rows);
    if (!keeps_planes_)
      return conv_.reads_nhwc ? layout_.pad(image, rows, inputs_, copy) : layout_.gather(image, rows, inputs_, copy);
    for (int64_t channel = 0; channel < inputs_; ++channel)
      layout_.pad(image + channel * conv_.input_plane(), rows, 1, copy + channel * plane_);
  }

  nhwc::Image<const float> source_of(const float* image, Span output_rows, const float* copy) const {
    if (!copies_source_) return {image, conv_.columns.input * inputs_, inputs_};
    const int64_t row = layout_.columns * layout_.pixel;
    return {copy - sources_of(output_rows).first * row + layout_.left * layout_.pixel, row, layout_.pixel};
  }

  void convolve(const Piece& piece, const nhwc::Band& band) const {
    if (is_depthwise_) return nhwc::convolve_depthwise(band);
    nhwc::Upcoming source;
    if (piece.fetches_next_band && !copies_source_ && conv_.rows.stride == 1) {
      const int64_t rows = std::min(piece.rows.size(), conv_.rows.output - piece.rows.last);
      source = {band.source.data + piece.rows.last * band.source.row, rows * band.source.row};
    }
    nhwc::convolve(band, offsets_.empty() ? nullptr : offsets_.data(), piece.channels_ahead, source);
  }

  void run_piece(const Piece& piece, nhwc::Band band, float* output, const Finisher* finisher, std::byte* own) const {
    if (conv_.writes_nhwc) {
      band.aim(output, piece.image, outputs_, finisher);
      convolve(piece, band);
      return band.finish(finisher);
    }
    const int64_t width = conv_.columns.output;
    const int64_t first = piece.rows.first * width;
    const int64_t pixels = piece.rows.size() * width;
    float* staged = part_at<float>(own, staged_at_);
    band.target = {staged - first * staged_pixel(), width * staged_pixel(), staged_pixel()};
    convolve(piece, band);
    float* corner = output + (piece.image * outputs_ + band.channels.first) * conv_.output_plane() + first;
    layout_.copy(corner, {conv_.output_plane(), 1}, staged + band.channels.first, {1, staged_pixel()},
                 band.channels.size(), pixels);
    if (finisher) finisher->finish(corner, band.channels.size(), pixels);
  }

  Convolution conv_;
  bool is_depthwise_;
  /// The channels of all groups.
  int64_t inputs_;
  int64_t outputs_;
  int threads_;
  int channel_parts_;
  int64_t band_rows_;
  std::size_t filters_bytes_;
  WorkQueues queues_;
  bool copies_source_ = false;
  /// The copy of an input of few channels stays planar, with `plane_` floats for each.
  bool keeps_planes_ = false;
  ChannelsLast layout_;
  int64_t plane_ = 0;
  std::vector<int64_t> offsets_;
  /// By the thread that owns them.
  std::vector<std::vector<Piece>> pieces_;
  /// The memory of each thread, which starts with the copy of a band's input.
  WorkspaceLayout own_;
  std::size_t staged_at_ = 0;
};

}  // namespace

bool suits_nhwc(const Convolution& c) {
  if (c.rows.output < 4 || c.columns.output < 4) return false;
  if (c.groups > 1) return suits_depthwise(c) && depthwise::is_common(c.rows, c.columns);
  for (const Axis& axis : {c.rows, c.columns}) {
    // A band is copied with its padding, and with the rows that a dilation skips.
    if (axis.dilation > 2 || axis.padding > axis.taps * axis.dilation) return false;
  }
  return c.outputs >= kChannelUnit && c.output_plane() * c.weight_count() >= 500'000;
}

BilinearPtr make_nhwc_convolution(const Convolution& convolution) {
  return std::make_unique<NhwcConvolution>(convolution);
}

}  // namespace treadle::cpu
