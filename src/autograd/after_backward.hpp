#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "treadle/autograd.hpp"

namespace treadle::autograd {

/// For a hook: runs `callback` when this thread's outermost `backward` has added up every gradient, once for each
/// `key`. It is dropped if that fails, or if the pass is one of `grad`, which adds up none.
void after_backward(const void* key, std::function<void()> callback);

/// For a hook: runs `callback` when the running pass, which may be one of `grad`, has visited its last node.
void after_walk(std::function<void()> callback);

/// In place of an output's index, it marks a leaf's hook that runs once a gradient has been added to its `grad`.
inline constexpr int kAccumulated = -1;
/// Adds such a hook, and returns a function that removes it.
std::function<void()> register_accumulation_hook(const Tensor& leaf, Hook hook);

/// Surrounds a pass. A hook or a custom derivative may run another inside it.
class PassScope {
 public:
  PassScope();
  PassScope(const PassScope&) = delete;
  PassScope& operator=(const PassScope&) = delete;
  ~PassScope();

  /// Runs the callbacks, or leaves them to the enclosing pass.
  void finish();
  static void end_walk();

 private:
  friend void after_backward(const void* key, std::function<void()> callback);
  friend void after_walk(std::function<void()> callback);

  PassScope* enclosing_;
  std::vector<std::function<void()>> walk_callbacks_;
  std::vector<std::pair<const void*, std::function<void()>>> callbacks_;
};

}  // namespace treadle::autograd
