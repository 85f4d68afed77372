// `tape::Saved`, and the hooks on it.

#include <vector>

#include "core/fail.hpp"
#include "engine/op_call.hpp"
#include "tensor/impl.hpp"
#include "tensor/saved_hooks.hpp"
#include "tensor/whereabouts.hpp"
#include "treadle/modes.hpp"

namespace treadle::tape {
namespace {

/// Of all threads.
constinit std::atomic<int> hook_count = 0;
thread_local std::vector<Pack> hooks;

[[noreturn]] void fail_modified(const Tensor& tensor, std::uint32_t version, std::uint32_t saved_at) {
  fail(
      "a {} tensor of shape {} that the gradient needs has been modified by an inplace operation: it is at "
      "version {}, but was saved at version {}. Write to a clone instead",
      tensor.dtype(), tensor.shape(), version, saved_at);
}

struct Packed final : Counted {
  Packed(const Tensor& tensor, Unpack unpack)
      : unpack(std::move(unpack)), shape(tensor.shape()), history(impl(tensor).history) {}

  Unpack unpack;
  Shape shape;
  Port history;
};

/// The hooks are a user's code, and what they compute is not saved in its turn.
Tensor unpacked_by_hook(const Packed& packed) {
  const OutsideOp outside;
  const Tensor tensor = packed.unpack();
  if (tensor.shape() != packed.shape)
    fail("an unpack hook gave the shape {} for a saved tensor of shape {}", tensor.shape(), packed.shape);
  Tensor alias = tensor.detach();
  impl(alias).history = packed.history;
  return alias;
}

}  // namespace

void push_saved_hooks(Pack pack) {
  hooks.push_back(std::move(pack));
  ++hook_count;
}

void pop_saved_hooks() {
  if (hooks.empty()) fail("no hooks on saved tensors are in force");
  hooks.pop_back();
  --hook_count;
}

void Saved::pack() {
  if (hooks.empty() || !hooks.back()) return;
  const Pack hook = hooks.back();
  const OutsideOp outside;
  const NoGrad no_grad;
  packed_ = make_ref<Packed>(tensor_, hook(tensor_.detach()));
  tensor_ = Tensor();
}

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  // An alias, because the tensor itself may get a history that leads back here.
  tensor_ = pinned(tensor);
  follow(tensor_, tensor);
  version_ = followed_version(tensor_);
  if (hook_count.load(std::memory_order_relaxed) > 0) [[unlikely]]
    pack();
}

Saved::Saved(const Operand& operand) {
  if (operand.is_tensor()) {
    *this = Saved(operand.tensor());
  } else {
    scalar_ = operand.scalar();
    is_scalar_ = true;
  }
}

Saved::Saved(const Tensor& result, Output output) {
  if (!result.defined()) return;
  tensor_ = result.detach();
  version_ = impl(result).storage->version();
  if (!is_integral(result.dtype())) output_ = output.index;
  if (hook_count.load(std::memory_order_relaxed) > 0) [[unlikely]]
    pack();
}

Saved Saved::unpack(Node& owner) const {
  Saved unpacked = *this;
  if (packed_) [[unlikely]] {
    unpacked.tensor_ = unpacked_by_hook(static_cast<const Packed&>(*packed_));
  } else if (tensor_.defined()) {
    if (const std::uint32_t version = followed_version(tensor_); version != version_)
      fail_modified(tensor_, version, version_);
    if (has_moved(tensor_)) unpacked.tensor_ = moved_alias(tensor_);
  }
  if (output_ >= 0 && is_grad_enabled()) {
    unpacked.tensor_ = unpacked.tensor_.detach();
    impl(unpacked.tensor_).history = {Ref(&owner), output_};
  }
  return unpacked;
}

}  // namespace treadle::tape
