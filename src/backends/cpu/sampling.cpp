// Bilinear samples of images at any points, with the arithmetic of the decomposition.

#include <array>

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
        for (int64_t plane = image * images[1]; plane < (image + 1) * images[1]; ++plane) {
          blend(frame.operand<float>(node_.operands[0]) + plane * height * width, height, width, rows, columns, length,
                frame.result<float>(id_) + plane * points + start);
        }
      }
    });
  }

 private:
  static void blend(const float* plane, int height, int width, const Neighbours& rows, const Neighbours& columns,
                    int length, float* result) {
    const auto is_below = [](int index, int size) {
      return static_cast<unsigned>(index) < static_cast<unsigned>(size);
    };
    const auto pixel = [&](int y, int x) {
      return is_below(y, height) && is_below(x, width) ? plane[y * width + x] : 0;
    };
    std::array<std::array<float, kPoints>, 4> corners;
    for (int i = 0; i < length; ++i) {
      const int y = rows.below[i], x = columns.below[i];
      if (is_below(y, height - 1) && is_below(x, width - 1)) [[likely]] {
        for (int k = 0; k < 4; ++k) corners[k][i] = plane[(y + k % 2) * width + x + k / 2];
      } else {
        for (int k = 0; k < 4; ++k) corners[k][i] = pixel(y + k % 2, x + k / 2);
      }
    }
#pragma omp simd
    for (int i = 0; i < length; ++i) {
      const float down = rows.fraction[i], right = columns.fraction[i], up = 1 - down, left = 1 - right;
      result[i] = corners[0][i] * (up * left) + corners[1][i] * (down * left) + corners[2][i] * (up * right) +
                  corners[3][i] * (down * right);
    }
  }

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
