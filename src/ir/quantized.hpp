#pragma once

#include <cstdint>

// Quantised weights are a string of bytes. Each group of 32 has its codes, and then one bfloat16 scale, low byte first.
// A weight is its signed code times its group's scale, which float32 holds exactly. With 4 bits, byte i of a group has
// weight i in its low half and weight 16 + i in its high half.

namespace treadle::ir::quantized {

inline constexpr std::int64_t kGroup = 32;
inline constexpr std::int64_t kScaleBytes = 2;

constexpr std::int64_t code_bytes(std::int64_t bits) { return kGroup * bits / 8; }
constexpr std::int64_t group_bytes(std::int64_t bits) { return code_bytes(bits) + kScaleBytes; }
constexpr std::int64_t weights_in(std::int64_t bytes, std::int64_t bits) { return bytes / group_bytes(bits) * kGroup; }

}  // namespace treadle::ir::quantized
