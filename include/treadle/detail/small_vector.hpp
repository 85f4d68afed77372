#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace treadle::detail {

/// A vector that keeps its first `N` elements inline, so that shapes and operand lists never allocate.
template <class T, std::size_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() noexcept {}  // NOLINT(modernize-use-equals-default): `= default` would zero the inline bytes
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(std::size_t count, const T& item) { resize(count, item); }
  template <class Iterator>
    requires(!std::is_integral_v<Iterator>)
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(const SmallVector& other) { copy_from(other); }
  SmallVector(SmallVector&& other) noexcept { move_from(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      copy_from(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      move_from(other);
    }
    return *this;
  }
  ~SmallVector() { release(); }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T item) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_++, std::move(item));
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void insert(std::size_t position, T item) {
    push_back(std::move(item));
    std::rotate(begin() + position, end() - 1, end());
  }
  void erase(std::size_t position) {
    std::move(begin() + position + 1, end(), begin() + position);
    pop_back();
  }
  void resize(std::size_t count, const T& item = T()) {
    reserve(count);
    while (size_ > count) pop_back();
    while (size_ < count) std::construct_at(data_ + size_++, item);
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }
  void reserve(std::size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(count);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }
  bool on_heap() const { return capacity_ > N; }

  [[gnu::noinline]] void grow(std::size_t count) {
    if (count > UINT32_MAX) throw std::bad_alloc();
    const auto capacity = static_cast<std::uint32_t>(std::clamp<std::size_t>(2UL * capacity_, count, UINT32_MAX));
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    std::destroy(begin(), end());
    if (on_heap()) std::allocator<T>().deallocate(data_, capacity_);
    data_ = larger;
    capacity_ = capacity;
  }
  void release() {
    clear();
    if (on_heap()) [[unlikely]] {
      std::allocator<T>().deallocate(data_, capacity_);
      data_ = inline_data();
      capacity_ = N;
    }
  }
  // The unused bytes are copied too, because a fixed size compiles to a few vector moves.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
  void copy_inline_bytes(const SmallVector& other) { std::memcpy(inline_, other.inline_, sizeof inline_); }
#pragma GCC diagnostic pop
  void copy_from(const SmallVector& other) {
    if (std::is_trivially_copyable_v<T> && !other.on_heap() && !on_heap()) {
      copy_inline_bytes(other);
    } else {
      reserve(other.size_);
      std::uninitialized_copy(other.begin(), other.end(), data_);
    }
    size_ = other.size_;
  }
  void move_from(SmallVector& other) {
    size_ = other.size_;
    if (other.on_heap()) [[unlikely]] {
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, N);
      other.size_ = 0;
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      copy_inline_bytes(other);
    } else {
      std::uninitialized_move(other.begin(), other.end(), data_);
      other.clear();
    }
  }

  T* data_ = inline_data();
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression): T may be a pointer
};

}  // namespace treadle::detail
