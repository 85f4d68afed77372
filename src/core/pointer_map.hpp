#pragma once

#include <cstdint>
#include <vector>

namespace treadle {

/// Maps addresses to small integers. It is emptied in constant time, and so allocates nothing in a steady state.
class PointerMap {
 public:
  static constexpr std::int32_t kAbsent = -1;

  /// The entry of `key`, which starts as `kAbsent`. The reference lasts until the next call.
  std::int32_t& operator[](const void* key) {
    if (2 * used_ >= entries_.size()) [[unlikely]]
      grow();
    const std::size_t mask = entries_.size() - 1;
    for (std::size_t i = (reinterpret_cast<std::uintptr_t>(key) * 0x9e3779b97f4a7c15U) >> 40;; ++i) {
      Entry& entry = entries_[i & mask];
      if (entry.epoch != epoch_) {
        entry = {key, epoch_, kAbsent};
        ++used_;
      }
      if (entry.key == key) return entry.value;
    }
  }

  void clear() {
    ++epoch_;
    used_ = 0;
  }

 private:
  struct Entry {
    const void* key = nullptr;
    std::uint64_t epoch = 0;
    std::int32_t value = kAbsent;
  };

  [[gnu::noinline]] void grow() {
    std::vector<Entry> old(entries_.empty() ? 32 : 2 * entries_.size());
    old.swap(entries_);
    used_ = 0;
    for (const Entry& entry : old) {
      if (entry.epoch == epoch_) (*this)[entry.key] = entry.value;
    }
  }

  std::vector<Entry> entries_;
  std::size_t used_ = 0;
  std::uint64_t epoch_ = 1;
};

}  // namespace treadle
