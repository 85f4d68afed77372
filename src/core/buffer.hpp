#pragma once

#include <atomic>
#include <cstddef>

#include "core/base.hpp"

namespace treadle {

/// Memory on a device. Each back end derives a class whose destructor gives the memory back.
class Buffer : public Counted {
 public:
  explicit Buffer(void* data) : data_(static_cast<std::byte*>(data)) {}

  /// An address on the buffer's device; null where there are none.
  std::byte* data() const { return data_; }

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

 private:
  std::atomic<int> outside_views_{0};
  std::byte* data_;
};

}  // namespace treadle
