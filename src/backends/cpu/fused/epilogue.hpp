#pragma once

#include <vector>

#include "backends/cpu/task.hpp"

// An elementwise kernel that follows a product or a convolution runs inside it, on each part of the result while that
// is in the cache. Its arithmetic is that of a chain, and so changes no bit.

namespace treadle::cpu {

/// A plan in which some calls have epilogues, and for each of its steps the index of the one that it came from.
struct PlanWithEpilogues {
  compiler::Plan plan;
  std::vector<int> origins;
};

/// Empty if no call gains one.
PlanWithEpilogues attach_epilogues(const compiler::Plan& plan, const ir::Graph& graph);

/// Whether a convolution's epilogue can run where the channels are last in its result and in all that it reads whole.
bool allows_nhwc(const ir::Graph& graph, const compiler::Step& step);

/// `call` is the task of the step's own primitive.
TaskPtr with_epilogue(TaskPtr call, const ir::Graph& graph, const compiler::Step& step, bool is_nhwc);

}  // namespace treadle::cpu
