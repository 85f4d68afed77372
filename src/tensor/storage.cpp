#include "tensor/storage.hpp"

#include "core/fail.hpp"
#include "engine/engine.hpp"
#include "tensor/batching.hpp"
#include "tensor/impl.hpp"

namespace treadle {

void Storage::assign(Ref<engine::Value> value) {
  if (value->examples && examples_of(*value)->levels.back().id > era_) [[unlikely]] {
    fail(
        "vmap: cannot write each example's values to one tensor from outside. Make that tensor within the function, "
        "or map over it too");
  }
  engine::note_write(*value_);
  // The old value ends outside the lock: freeing outside memory runs the host's code.
  const std::lock_guard guard(value_lock_);
  std::swap(value_, value);
}

bool Storage::try_to_expose() {
  const std::lock_guard guard(value_lock_);
  if (value_->size > 0 && !(value_->unique() && value_->buffer->unique())) return false;
  value_->codes = nullptr;
  value_->buffer->forget_derived();
  value_->buffer->add_outside_view();
  return true;
}

WriteTurn::WriteTurn(const Tensor& target) {
  BiasedLock& lock = impl(target).storage->write_lock_;
  if (lock.is_mine()) return;
  storage_ = impl(target).storage;
  lock.lock();
}

WriteTurn::~WriteTurn() {
  if (storage_) static_cast<Storage&>(*storage_).write_lock_.unlock();
}

}  // namespace treadle
