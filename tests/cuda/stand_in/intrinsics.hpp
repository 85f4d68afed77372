#pragma once

#include "launch.hpp"

// The part of CUDA C++ that generated kernels use, for the host's compiler. Blocks run one at a time and a thread runs
// until it waits, so shared memory is static and atomics are plain.

#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __shared__ static
#define __launch_bounds__(threads, blocks)

static const stand_in::Thread* running;
#define threadIdx (running->index)
#define blockIdx (running->block)
#define blockDim (running->block_size)

#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
// clang-format off
extern "C" {
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1)
UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc) UNARY(lgamma) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot)
}
// clang-format on

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }

inline void __syncthreads() { running->wait_for_block(); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T>
T atomicExch(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}
template <class T>
T atomicAdd(T* address, T value) {
  static_assert(T(1) / 2 == 0, "a floating-point atomic is not deterministic");
  return atomicExch<T>(address, *address + value);
}
inline unsigned atomicInc(unsigned* address, unsigned last) {
  return atomicExch(address, *address >= last ? 0 : *address + 1);
}

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, unsigned source, unsigned width) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = running->exchange(bits, threadIdx.x % 32 / width * width + source % width);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, unsigned width) {
  const unsigned lane = threadIdx.x % width;
  return __shfl_sync(mask, value, lane + delta < width ? lane + delta : lane, width);
}

namespace stand_in {

template <class... Parameters>
struct Signature {
  static constexpr unsigned kSizes[] = {sizeof(Parameters)...};

  template <void (*kernel)(Parameters...)>
  static void run(void** parameters, const Thread* thread) {
    running = thread;
    // Braces evaluate from left to right.
    struct Call {
      Call(Parameters... values) { kernel(values...); }
    };
    Call{*static_cast<Parameters*>(*parameters++)...};
  }
};

template <auto kernel, class... Parameters>
constexpr Entry entry_of(void (*)(Parameters...), unsigned most_threads) {
  using Own = Signature<Parameters...>;
  return {Own::template run<kernel>, most_threads, sizeof...(Parameters), Own::kSizes};
}

}  // namespace stand_in
