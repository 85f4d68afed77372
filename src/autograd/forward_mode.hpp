#pragma once

#include "treadle/tensor.hpp"

// Forward mode. A backward pass is linear in the gradients that it starts from, and its transpose maps tangents
// forward. So every op has its tangent rule from its derivative, and the two cannot disagree.

namespace treadle::autograd {

/// This thread's open levels of forward mode. While there is one, a backward pass is recorded and keeps its graph.
extern thread_local constinit int forward_levels;
/// Whether the running backward pass is only recorded, to be transposed. Hooks do not see such a pass.
extern thread_local constinit bool is_transposing;

/// The tangents of `outputs`, given those of `inputs`; undefined for one that does not depend on them.
Tensors tangents_of(const Tensors& outputs, const Tensors& inputs, const Tensors& tangents, bool create_graph);

/// Whether a gradient of one of `outputs` would reach a leaf that is not among `leaves`.
bool has_other_leaves(const Tensors& outputs, const Tensors& leaves);

}  // namespace treadle::autograd
