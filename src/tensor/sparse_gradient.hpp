#pragma once

#include "tensor/tape.hpp"

// Gradients that are zero but for a few rows, as that of a large embedding is.

namespace treadle::tape {

/// What a sink holds as its rule until something asks for `grad()`. Given the sink's dense gradient, if it has one, the
/// rule gives the sum of both.
struct SparseGradient : JointRule {
  /// A vector, in which a row may occur more than once.
  Tensor indices;
  /// One for each index.
  Tensor rows;
};

/// The derivative of a choice of rows. The backward pass uses `add_to` in place of `apply` where the gradient goes
/// straight into a leaf's `grad`.
struct RowsRule : Rule {
  virtual void add_to(Node& sink, Node& owner, const Tensor& gradient) const = 0;
};

/// The name, by its address, of each node whose edge has a `RowsRule`.
inline constexpr char kSparseRows[] = "SparseEmbeddingBackward0";

/// Null unless all of the gradient of `leaf` is sparse.
const SparseGradient* sparse_gradient_of(const Tensor& leaf);

}  // namespace treadle::tape
