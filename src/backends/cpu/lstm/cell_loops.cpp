#include <algorithm>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/lstm/cell.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/lstm/cell_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t kLanes = HWY_LANES(float);

/// The rows of a trace. The first four are also the order of the gates.
enum Row : std::uint8_t { kInput, kForget, kCandidate, kOutput, kOldMemory, kSquashedMemory };

/// One vector's worth of units, or the few that are left.
struct Units {
  HWY_INLINE Floats load(const float* row) const {
    if (count == kLanes) return hn::LoadU(kFloats, row + first);
    float lanes[kLanes]{};
    std::copy_n(row + first, count, lanes);
    return hn::LoadU(kFloats, lanes);
  }
  HWY_INLINE void store(Floats values, float* row) const {
    if (count == kLanes) return hn::StoreU(values, kFloats, row + first);
    float lanes[kLanes];
    hn::StoreU(values, kFloats, lanes);
    std::copy_n(lanes, count, row + first);
  }

  int64_t first;
  int64_t count;
};

template <class Visitor>
HWY_INLINE void for_each_vector(int64_t count, const Visitor& visit) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(Units{first, kLanes});
  if (first < count) visit(Units{first, count - first});
}

HWY_INLINE Floats sigmoid(Floats x) { return splat(1) / (splat(1) + ExpOfFloats()(hn::Neg(x))); }

}  // namespace

HWY_FLATTEN void advance_lstm(const lstm::Step& step) {
  for_each_vector(step.count, [s = step](const Units units) HWY_ATTR {
    const auto gate = [&](Row row) HWY_ATTR {
      return units.load(s.projected + row * s.size) + units.load(s.recurrent + row * s.recurrent_stride);
    };
    const Floats input = sigmoid(gate(kInput));
    const Floats forget = sigmoid(gate(kForget));
    const Floats candidate = TanhOfFloats()(gate(kCandidate));
    const Floats output = sigmoid(gate(kOutput));
    const Floats old_memory = units.load(s.memory);
    const Floats memory = forget * old_memory + input * candidate;
    const Floats squashed = TanhOfFloats()(memory);
    units.store(memory, s.memory);
    units.store(output * squashed, s.hidden);
    if (!s.trace) return;
    const Floats rows[] = {input, forget, candidate, output, old_memory, squashed};
    for (int row = kInput; row <= kSquashedMemory; ++row) units.store(rows[row], s.trace + row * s.size);
  });
}

HWY_FLATTEN void retreat_lstm(const lstm::StepGradient& step) {
  for_each_vector(step.count, [s = step](const Units units) HWY_ATTR {
    const auto traced = [&](Row row) HWY_ATTR { return units.load(s.trace + row * s.size); };
    const auto store = [&](Row row, Floats gradient) HWY_ATTR { units.store(gradient, s.of_gates + row * s.size); };
    const Floats one = splat(1);
    const Floats input = traced(kInput);
    const Floats forget = traced(kForget);
    const Floats candidate = traced(kCandidate);
    const Floats output = traced(kOutput);
    const Floats squashed = traced(kSquashedMemory);
    const Floats of_hidden = units.load(s.of_output) + units.load(s.of_hidden);
    const Floats of_memory = units.load(s.of_memory) + of_hidden * output * (one - squashed * squashed);
    store(kInput, of_memory * candidate * (input * (one - input)));
    store(kForget, of_memory * traced(kOldMemory) * (forget * (one - forget)));
    store(kCandidate, of_memory * input * (one - candidate * candidate));
    store(kOutput, of_hidden * squashed * (output * (one - output)));
    units.store(of_memory * forget, s.of_memory);
  });
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(advance_lstm);
void lstm::advance(const Step& step) { HWY_DYNAMIC_DISPATCH(advance_lstm)(step); }

HWY_EXPORT(retreat_lstm);
void lstm::retreat(const StepGradient& step) { HWY_DYNAMIC_DISPATCH(retreat_lstm)(step); }

}  // namespace treadle::cpu
#endif
