#include "backends/cpu/dense/half_loops.hpp"

#include "backends/cpu/highway.hpp"
#include "core/element.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/half_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

void widen_halves(DType dtype, const std::uint16_t* source, std::int64_t count, float* target) {
  if (dtype == DType::Float16) {
    for (std::int64_t i = 0; i < count; ++i) target[i] = static_cast<float>(std::bit_cast<Float16>(source[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i] = static_cast<float>(std::bit_cast<BFloat16>(source[i]));
  }
}

void round_to_halves(DType dtype, const float* source, std::int64_t count, std::uint16_t* target) {
  if (dtype == DType::Float16) {
    for (std::int64_t i = 0; i < count; ++i) target[i] = Float16(source[i]).bits;
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i] = BFloat16(source[i]).bits;
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(widen_halves);
HWY_EXPORT(round_to_halves);

void widen(DType dtype, const std::uint16_t* source, std::int64_t count, float* target) {
  HWY_DYNAMIC_DISPATCH(widen_halves)(dtype, source, count, target);
}

void round_to(DType dtype, const float* source, std::int64_t count, std::uint16_t* target) {
  HWY_DYNAMIC_DISPATCH(round_to_halves)(dtype, source, count, target);
}

}  // namespace treadle::cpu
#endif
