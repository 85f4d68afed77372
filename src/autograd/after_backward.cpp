#include "autograd/after_backward.hpp"

#include <algorithm>

namespace treadle::autograd {
namespace {

thread_local constinit PassScope* innermost = nullptr;

}  // namespace

void after_backward(const void* key, std::function<void()> callback) {
  auto& callbacks = innermost->callbacks_;
  if (std::ranges::none_of(callbacks, [&](const auto& entry) { return entry.first == key; }))
    callbacks.emplace_back(key, std::move(callback));
}

void after_walk(std::function<void()> callback) { innermost->walk_callbacks_.push_back(std::move(callback)); }

void PassScope::end_walk() {
  for (const auto& callback : std::exchange(innermost->walk_callbacks_, {})) callback();
}

PassScope::PassScope() : enclosing_(std::exchange(innermost, this)) {}

PassScope::~PassScope() { innermost = enclosing_; }

void PassScope::finish() {
  innermost = enclosing_;
  for (auto& [key, callback] : callbacks_) enclosing_ ? after_backward(key, std::move(callback)) : callback();
}

}  // namespace treadle::autograd
