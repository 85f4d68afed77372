#include "backends/cpu/fused/chain.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fused/chain_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/fused/chain-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kChainVectors;
constexpr std::int64_t kLanes = HWY_LANES(float);

/// The vectors of each array from its element `done` on.
struct Block : Accumulator<kVectors> {
  HWY_INLINE float* at(int index) const { return static_cast<float*>(const_cast<void*>(addresses[index])); }

  template <class Function>
  HWY_INLINE void with_array(int index, const Function& function) {
    const float* array = at(index) + done;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) vectors[i] = function(vectors[i], hn::LoadU(kFloats, array + i * kLanes));
  }
  template <class Function>
  HWY_INLINE void with_scalar(int index, const Function& function) {
    const Floats y = splat(*at(index));
#pragma GCC unroll 8
    for (Floats& vector : vectors) vector = function(vector, y);
  }
  HWY_INLINE void store(int index) const {
    float* array = at(index) + done;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) hn::StoreU(vectors[i], kFloats, array + i * kLanes);
  }
  HWY_INLINE void condense(int index) const {
    const auto four = [&](int i) {
      return hn::Add(hn::Add(vectors[i], vectors[i + 1]), hn::Add(vectors[i + 2], vectors[i + 3]));
    };
    hn::StoreU(hn::Add(four(0), four(4)), kFloats, at(index) + done / kVectors);
  }

  const void* const* addresses;
  std::int64_t done;
};

}  // namespace

/// A plain sum would spend most of its time in the interpreter, choosing its only step.
std::int64_t condense(float* to, const float* from, std::int64_t count) {
  const void* const addresses[] = {to, from};
  Block x{{}, addresses, 0};
  for (; x.done + kVectors * kLanes <= count; x.done += kVectors * kLanes) {
    x.with_array(1, [](Floats /*x*/, Floats y) { return y; });
    x.condense(0);
  }
  return x.done;
}

HWY_FLATTEN std::int64_t run_steps(std::span<const ChainStep> steps, const void* const* addresses, std::int64_t count) {
  Block x{{}, addresses, 0};
  for (; x.done + kVectors * kLanes <= count; x.done += kVectors * kLanes) run_steps_on(x, steps);
  return x.done;
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(condense);
HWY_EXPORT(run_steps);
std::int64_t run_chain(std::span<const ChainStep> steps, const void* const* addresses, std::int64_t count) {
  if (steps[0].code == ChainStep::Code::Condense) {
    auto* to = static_cast<float*>(const_cast<void*>(addresses[steps[0].operand]));
    return HWY_DYNAMIC_DISPATCH(condense)(to, static_cast<const float*>(addresses[steps[0].load]), count);
  }
  return HWY_DYNAMIC_DISPATCH(run_steps)(steps, addresses, count);
}

}  // namespace treadle::cpu
#endif
