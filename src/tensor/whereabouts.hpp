#pragma once

#include "treadle/tensor.hpp"

// As in PyTorch, a derivative that has saved a tensor sees the `data` that is assigned to it later, while one that has
// saved a view of it does not. What is saved is an alias, which follows the tensor through the `Whereabouts` of both.

namespace treadle {

/// An alias of `x` with its history, which does not follow it.
Tensor pinned(const Tensor& x);
/// `view`, which an op has made of all of `x` for its own use, and which now follows `x` when it is saved.
Tensor following(Tensor view, const Tensor& x);

/// Makes a new alias of `x` follow it.
void follow(const Tensor& alias, const Tensor& x);
/// `x` is about to take the storage of `data`.
void note_move(const Tensor& x, const Tensor& data);
/// The aliases that follow `x` stay where they are from now on.
void drop_followers(const Tensor& x);

bool has_moved(const Tensor& alias);
/// Counts the writes to the tensor that `alias` follows, wherever it was.
std::uint32_t followed_version(const Tensor& alias);
/// A tensor like `alias`, with the elements that the one it follows has moved to.
Tensor moved_alias(const Tensor& alias);

}  // namespace treadle
