#pragma once

#include "backends/cuda/command.hpp"
#include "compiler/memory_plan.hpp"

// A wave is consecutive fused steps of which none writes memory that another uses, such as an optimizer's updates of
// its parameters. Those of its kernels that have the same code are launched as one. Each block then does exactly what
// it would have done in a launch of its own, so no result changes.

namespace treadle::cuda {

/// How many of `steps`, from the first on, make a wave: from 1 to `kLongestWave`.
std::size_t wave_length(std::span<const compiler::Step> steps, const ir::Graph& graph,
                        const compiler::MemoryPlan& memory);

/// Replaces the commands from `first` on, which are the kernels of one wave, by fewer.
void merge_alike(std::vector<Command>& commands, std::size_t first);

}  // namespace treadle::cuda
