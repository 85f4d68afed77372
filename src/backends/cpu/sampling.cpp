// Bilinear samples of images at any points, with the arithmetic of the decomposition.

#include "backends/cpu/sampling.hpp"

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/base.hpp"

namespace treadle::cpu {
namespace {

class SamplingTask final : public Task {
 public:
  SamplingTask(const ir::Node& node, ir::NodeId id) : node_(node), id_(id) {}

  void run(const Frame& frame) const override {
    const Shape& images = node_.operands[0].shape();
    const int64_t points = node_.shape[2];
    const int64_t pieces = ceil_div<int64_t>(points, kMostPoints);
    const int64_t count = images[0] * pieces;
    const auto height = static_cast<int>(images[2]), width = static_cast<int>(images[3]);
    parallel_for(count, threads_for(count, 2 * numel(node_.shape)), [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t piece = first; piece < last; ++piece) {
        const int64_t image = piece / pieces, start = piece % pieces * kMostPoints;
        const auto length = static_cast<int>(std::min<int64_t>(kMostPoints, points - start));
        const int64_t plane = image * images[1];
        sample({frame.operand<float>(node_.operands[0]) + plane * height * width, images[1], height, width},
               frame.operand<float>(node_.operands[1]) + image * points + start,
               frame.operand<float>(node_.operands[2]) + image * points + start, length,
               frame.result<float>(id_) + plane * points + start, points);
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
  return std::ranges::all_of(operands, are_plain_floats);
}

TaskPtr make_sampling_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<SamplingTask>(graph[id], id);
}

}  // namespace treadle::cpu
