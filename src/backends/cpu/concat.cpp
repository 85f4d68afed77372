#include "backends/cpu/growing_caches.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/strided.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {
namespace {

class ConcatTask final : public Task {
 public:
  /// The operands before `first_copied` are in the result already.
  ConcatTask(const ir::Node& node, ir::NodeId id, const Strides& strides, std::size_t first_copied) : id_(id) {
    const auto item = static_cast<int64_t>(itemsize(node.dtype));
    const int64_t dim = node.attributes[0];
    for (std::size_t i = first_copied; i < node.operands.size(); ++i) {
      const ir::Use& source = node.operands[i];
      const int64_t start = i == 0 ? 0 : node.operands[0].shape()[dim];
      parts_.push_back({&source, start * strides[dim] * item, count_, numel(source.shape()),
                        StridedCopy(source.shape(), strides, source.layout.strides, item)});
      count_ += parts_.back().count;
    }
    threads_ = threads_for(count_, count_ * item / 16);
  }

  void run(const Frame& frame) const override {
    parallel_for(count_, threads_, [&](int64_t first, int64_t last, int /*part*/) {
      for (const Part& part : parts_) {
        const int64_t from = std::max<int64_t>(first - part.first, 0);
        const int64_t to = std::min(last - part.first, part.count);
        if (from < to)
          part.copy.run(frame.result(id_) + part.offset_bytes, frame.operand(*part.source), from, to - from);
      }
    });
  }

 private:
  struct Part {
    const ir::Use* source;
    int64_t offset_bytes;
    /// Its elements among all that are copied.
    int64_t first;
    int64_t count;
    StridedCopy copy;
  };

  ir::NodeId id_;
  std::vector<Part> parts_;
  int64_t count_ = 0;
  int threads_ = 1;
};

}  // namespace

TaskPtr make_concat_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<ConcatTask>(graph[id], id, Layout::dense(graph[id].shape).strides, 0);
}

TaskPtr make_append_task(const ir::Graph& graph, ir::NodeId id) {
  return std::make_unique<ConcatTask>(graph[id], id, strides_with_room(graph[id].shape), 1);
}

}  // namespace treadle::cpu
