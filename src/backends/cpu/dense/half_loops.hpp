#pragma once

#include <cstdint>

#include "treadle/dtype.hpp"

// Conversions between float32 and the 16-bit floating `dtype`.

namespace treadle::cpu {

void widen(DType dtype, const std::uint16_t* source, std::int64_t count, float* target);
void round_to(DType dtype, const float* source, std::int64_t count, std::uint16_t* target);

}  // namespace treadle::cpu
