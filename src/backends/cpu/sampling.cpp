// Bilinear samples of images at any points, with the arithmetic of the decomposition.

#include <array>
#include <bit>

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/base.hpp"

namespace treadle::cpu {
namespace {

constexpr int kPoints = 256;

/// For some points along one axis: the pixel below each, and how far beyond it the point is.
struct Neighbours {
  Neighbours(const float* coordinates, int count, int size) {
    const auto beyond = static_cast<float>(size + 1);
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      const float x = coordinates[i];
      const float raised = x > -2 ? x : -2;
      const float near = raised < beyond ? raised : beyond;
      const int truncated = static_cast<int>(near);
      below[i] = truncated - (static_cast<float>(truncated) > near ? 1 : 0);
      // NaN for a point that is not finite.
      fraction[i] = near - static_cast<float>(below[i]) + x * 0;
    }
  }

  std::array<int, kPoints> below;
  std::array<float, kPoints> fraction;
};

/// The four pixels around each point, which all channels share.
class Corners {
 public:
  Corners(const Neighbours& rows, const Neighbours& columns, int count, int height, int width) : count_(count) {
    for (int k = 0; k < 4; ++k) {
      const int down = k % 2, right = k / 2;
      for (int i = 0; i < count; ++i) {
        const int y = rows.below[i] + down, x = columns.below[i] + right;
        const bool is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width);
        masks_[k][i] = is_inside ? ~0U : 0;
        offsets_[k][i] = (static_cast<unsigned>(y) * width + x) & masks_[k][i];
        const float along = rows.fraction[i], across = columns.fraction[i];
        weights_[k][i] = (down ? along : 1 - along) * (right ? across : 1 - across);
      }
    }
  }

  void blend(const float* plane, float* __restrict result) const {
    for (int i = 0; i < count_; ++i) {
      const auto term = [&](int k) {
        return std::bit_cast<float>(std::bit_cast<unsigned>(plane[offsets_[k][i]]) & masks_[k][i]) * weights_[k][i];
      };
      result[i] = term(0) + term(1) + term(2) + term(3);
    }
  }

 private:
  int count_;
  std::array<std::array<unsigned, kPoints>, 4> offsets_;
  std::array<std::array<unsigned, kPoints>, 4> masks_;
  std::array<std::array<float, kPoints>, 4> weights_;
};

class SamplingTask final : public Task {
 public:
  SamplingTask(const ir::Node& node, ir::NodeId id) : node_(node), id_(id) {}

  void run(const Frame& frame) const override {
    const Shape& images = node_.operands[0].shape();
    const int64_t points = node_.shape[2];
    const int64_t pieces = ceil_div<int64_t>(points, kPoints);
    const int64_t count = images[0] * pieces;
    const auto height = static_cast<int>(images[2]), width = static_cast<int>(images[3]);
    parallel_for(count, threads_for(count, 2 * numel(node_.shape)), [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t piece = first; piece < last; ++piece) {
        const int64_t image = piece / pieces, start = piece % pieces * kPoints;
        const auto length = static_cast<int>(std::min<int64_t>(kPoints, points - start));
        const Neighbours rows(frame.operand<float>(node_.operands[1]) + image * points + start, length, height);
        const Neighbours columns(frame.operand<float>(node_.operands[2]) + image * points + start, length, width);
        const Corners corners(rows, columns, length, height, width);
        for (int64_t plane = image * images[1]; plane < (image + 1) * images[1]; ++plane) {
          corners.blend(frame.operand<float>(node_.operands[0]) + plane * height * width,
                        frame.result<float>(id_) + plane * points + start);
        }
      }
    });
  }

 private:
  const ir::Node& node_;
  ir::NodeId id_;
};

}  // namespace

bool supports_sampling(std::span<const engine::Source> operands) {
  const Shape& images = *operands[0].shape;
  // Beyond this, float32 does not count the pixels of a side.
  constexpr int64_t kLongestSide = 1 << 23;
  if (std::max(images[2], images[3]) > kLongestSide || images[2] * images[3] > INT32_MAX) return false;
  return std::ranges::all_of(operands, [](const engine::Source& x) {
    return x.dtype == DType::Float32 && (!x.strides || Layout{*x.shape, *x.strides}.is_contiguous());
  });
}

TaskPtr make_sampling_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<SamplingTask>(graph[id], id);
}

}  // namespace treadle::cpu
