#pragma once

#include <functional>

#include "core/buffer.hpp"

namespace treadle::cpu {

/// A transformed copy of some weights, which their buffer keeps until it is written to. All such copies share a budget,
/// so that a large model does not take twice its memory.
class KeptWeights final : public Counted {
 public:
  enum class Form : std::uint8_t { Packed, Winograd };

  /// Which of the buffer's elements are the weights, and what was made of them.
  struct Key {
    Form form;
    const void* start;
    int64_t inputs;
    int64_t outputs;

    bool operator==(const Key&) const = default;
  };

  /// The copy that `buffer` keeps; null if it cannot keep one. A new one is made by `fill(memory)`, which returns
  /// whether the weights suit the transform.
  static const KeptWeights* of(Buffer* buffer, const Key& key, std::size_t bytes,
                               const std::function<bool(std::byte*)>& fill);

  KeptWeights(const Key& key, std::size_t bytes);
  ~KeptWeights() override;

  /// Null if the weights do not suit the transform.
  std::byte* data() const { return memory_ ? memory_->data() : nullptr; }

 private:
  Key key_;
  std::size_t bytes_;
  Ref<Buffer> memory_;
};

}  // namespace treadle::cpu
