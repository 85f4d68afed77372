// The loop behind every cheap elementwise primitive. It is included once for each instruction set, after Highway.
#if defined(TREADLE_MAP_LOOP_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_MAP_LOOP_HPP
#undef TREADLE_MAP_LOOP_HPP
#else
#define TREADLE_MAP_LOOP_HPP
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "backends/cpu/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

template <class T, bool kUniform>
class Stream {
 public:
  explicit Stream(const void* data) : data_(static_cast<const T*>(data)), first_(*data_) {}
  T operator[](int64_t i) const { return kUniform ? first_ : data_[i]; }

 private:
  const T* data_;
  T first_;
};

/// A `MapLoop` of the stateless function object `Function`, which takes one argument for each of `In`.
template <class Function, UniformMask kUniform, class Out, class... In>
void map(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const void* const operands[] = {a, b, c};
  const auto run = [out, count](const auto... streams) {
    auto* results = static_cast<Out*>(out);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here
      results[i] = static_cast<Out>(Function()(streams[i]...));
    }
  };
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    run(Stream < In, (kUniform >> I & 1) != 0 > (operands[I])...);
  }(std::index_sequence_for<In...>());
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
