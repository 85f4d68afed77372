#pragma once

#include <functional>
#include <memory>

#include "treadle/tensor.hpp"

// Lets a user decide how the tensors that derivatives save are kept.

namespace treadle::tape {

/// Gives back a tensor with the elements of the one that was packed.
using Unpack = std::function<Tensor()>;
using Pack = std::function<Unpack(const Tensor&)>;

/// On this thread, the latest one packs every tensor that is saved from now on. Null saves them as usual.
void push_saved_hooks(Pack pack);
void pop_saved_hooks();

}  // namespace treadle::tape
