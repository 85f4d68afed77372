#pragma once

#include <mutex>

#include "core/biased_lock.hpp"
#include "engine/value.hpp"
#include "tensor/era.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

using detail::WriteTurn;

/// The bytes that views share. It holds an immutable value, and a write gives it another. Any thread may read it at any
/// time; one that changes it has its `WriteTurn`.
class Storage final : public Counted {
 public:
  explicit Storage(Ref<engine::Value> value) : value_(std::move(value)) {}

  /// Its dtype need not be that of a view: see `tensor/bytes.hpp`.
  Ref<engine::Value> value() {
    const std::lock_guard guard(value_lock_);
    return value_;
  }
  int64_t byte_count() { return bytes_in(*value()); }
  void assign(Ref<engine::Value> value);
  /// Adds an outside view to the computed value, unless something else holds that or its memory.
  bool try_to_expose();

  /// Counts writes, so that autograd can tell that a saved tensor has changed.
  std::uint32_t version() const { return version_.load(std::memory_order_relaxed); }
  void set_version(std::uint32_t version) { version_.store(version, std::memory_order_relaxed); }

  static int64_t bytes_in(const engine::Value& value) {
    return value.size * static_cast<int64_t>(itemsize(value.dtype));
  }

 private:
  friend class detail::WriteTurn;

  std::atomic<std::uint32_t> version_{0};
  const std::uint32_t era_ = current_era();
  Ref<engine::Value> value_;
  /// Held only while `value_` is copied or replaced, so a reader never waits for a writer's op.
  BiasedLock value_lock_;
  BiasedLock write_lock_;
};

/// Keeps a value exposed, if it is, while a write goes into its memory. Were the last outside view to end meanwhile,
/// another thread could take the value for an immutable one.
class Exposure {
 public:
  explicit Exposure(const engine::Value& value)
      : buffer_(value.is_exposed() && value.buffer->keep_exposed() ? value.buffer : nullptr) {}
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure() {
    if (buffer_) buffer_->drop_outside_view();
  }

  explicit operator bool() const { return static_cast<bool>(buffer_); }

 private:
  Ref<Buffer> buffer_;
};

}  // namespace treadle
