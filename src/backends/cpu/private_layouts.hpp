#pragma once

#include <vector>

#include "compiler/plan.hpp"

namespace treadle::cpu {

/// Which images of a batch lie in memory with their channels last, where convolutions are fastest. They are those that
/// nothing holds, and that only convolutions, poolings and elementwise steps see. No bit depends on the choice.
class PrivateLayouts {
 public:
  /// `plan` has its epilogues.
  PrivateLayouts(const compiler::Plan& plan, const ir::Graph& graph);

  /// The channels of a value that has them last; otherwise 0.
  int64_t channels_of(ir::NodeId id) const { return channels_.empty() ? 0 : channels_[id]; }
  bool is_nhwc(ir::NodeId id) const { return channels_of(id) > 0; }
  bool has_any() const { return !channels_.empty(); }

 private:
  std::vector<int64_t> channels_;
};

}  // namespace treadle::cpu
