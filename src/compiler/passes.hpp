#pragma once

#include "compiler/outline.hpp"

namespace treadle::compiler {

/// Lets readers of a constant-filled value take the scalar instead, so that `zeros` and `ones` need no memory.
void forward_constants(ir::Graph& graph);

/// Drops what nothing needs, groups the rest into kernels and orders them, in time linear in the batch.
Plan fuse(const Outline& outline);

}  // namespace treadle::compiler
