#include "backends/cpu/parallel.hpp"
#include "backends/cpu/strided.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {
namespace {

class UpdateTask final : public Task {
 public:
  UpdateTask(const ir::Node& node, ir::NodeId id)
      : id_(id),
        source_(node.operands[1]),
        target_(node.operands[2]),
        count_(numel(target_.shape())),
        threads_(threads_for(count_, count_ * static_cast<int64_t>(itemsize(node.dtype)) / 16)),
        copy_(target_.shape(), target_.layout.strides,
              source_.is_scalar() ? Strides(target_.shape().size(), 0) : source_.layout.strides, itemsize(node.dtype)) {
  }

  void run(const Frame& frame) const override {
    std::byte* to = frame.result(id_) + frame.offset_bytes(target_);
    const std::byte* from = frame.operand(source_);
    parallel_for(count_, threads_,
                 [&](int64_t first, int64_t last, int /*part*/) { copy_.run(to, from, first, last - first); });
  }

 private:
  ir::NodeId id_;
  const ir::Use& source_;
  const ir::Use& target_;
  int64_t count_;
  int threads_;
  StridedCopy copy_;
};

}  // namespace

TaskPtr make_update_task(const ir::Graph& graph, ir::NodeId id) { return std::make_unique<UpdateTask>(graph[id], id); }

}  // namespace treadle::cpu
