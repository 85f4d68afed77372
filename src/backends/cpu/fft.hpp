#pragma once

#include "backends/cpu/task.hpp"

namespace treadle::cpu {

TaskPtr make_fourier_task(const ir::Graph& graph, ir::NodeId id);

}  // namespace treadle::cpu
