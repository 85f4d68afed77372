#pragma once

#include <atomic>
#include <cstddef>

#include "core/base.hpp"

namespace treadle {

/// Memory on a device. Each back end derives a class whose destructor gives the memory back.
class Buffer : public Counted {
 public:
  explicit Buffer(void* data) : data_(static_cast<std::byte*>(data)) {}
  ~Buffer() override { forget_derived(); }

  /// An address on the buffer's device; null where there are none.
  std::byte* data() const { return data_ ? data_ : lay_out(); }

  /// What a back end has worked out from the contents, to use again. It lasts until they may change.
  Counted* derived() const { return derived_.load(std::memory_order_acquire); }
  /// Does nothing if there is one already.
  void keep_derived(Ref<Counted> form) {
    Counted* none = nullptr;
    if (derived_.compare_exchange_strong(none, form.get(), std::memory_order_acq_rel)) form.leak();
  }
  /// For the sole owner, before it writes.
  void forget_derived() {
    if (derived()) derived_.exchange(nullptr)->release();
  }

  /// Whether code outside Treadle can read or write the memory now.
  bool is_exposed() const { return outside_views_.load(std::memory_order_acquire) > 0; }
  void add_outside_view() { outside_views_.fetch_add(1, std::memory_order_acq_rel); }
  /// Adds one only if there is one already.
  bool keep_exposed() {
    int views = outside_views_.load(std::memory_order_acquire);
    while (views > 0 && !outside_views_.compare_exchange_weak(views, views + 1, std::memory_order_acq_rel)) {
    }
    return views > 0;
  }
  void drop_outside_view() { outside_views_.fetch_sub(1, std::memory_order_acq_rel); }

 protected:
  /// A buffer that keeps its elements in a layout of its own has no address until this makes a plain copy.
  virtual std::byte* lay_out() const { return nullptr; }

 private:
  std::atomic<int> outside_views_{0};
  std::byte* data_;
  std::atomic<Counted*> derived_{nullptr};
};

}  // namespace treadle
