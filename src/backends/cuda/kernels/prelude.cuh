// What every generated kernel starts with. It includes no header, since that would triple the time to compile.

using u8 = unsigned char;
using i8 = signed char;
using i16 = short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 {
  unsigned short bits;
  f16() = default;
#ifdef __CUDA_ARCH__
  __device__ explicit f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ explicit operator f32() const {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
#else
  explicit f16(f32 x) : bits(__builtin_bit_cast(unsigned short, _Float16(x))) {}
  explicit operator f32() const { return __builtin_bit_cast(_Float16, bits); }
#endif
};

struct bf16 {
  unsigned short bits;
  bf16() = default;
#if __CUDA_ARCH__ >= 800
  __device__ explicit bf16(f32 x) {
    // The instruction for one number shares its unit with `exp`, and that for a pair does not.
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    bits = pair;
  }
#else
  __device__ explicit bf16(f32 x) {
    const u32 word = __float_as_uint(x);
    bits = x != x ? 0x7fffu : (word + 0x7fffu + (word >> 16 & 1u)) >> 16;
  }
#endif
  __device__ explicit operator f32() const { return __uint_as_float(u32(bits) << 16); }
};

struct alignas(8) c64 {
  f32 re, im;
};
struct alignas(16) c128 {
  f64 re, im;
};

// Arithmetic, as ir/primitive.hpp defines it.

template <class T>
struct Number;
template <>
struct Number<i32> {
  using Wrapping = u32;
  static __device__ i32 top() { return 0x7fffffff; }
  static __device__ i32 bottom() { return ~top(); }
};
template <>
struct Number<i64> {
  using Wrapping = u64;
  static __device__ i64 top() { return 0x7fffffffffffffffll; }
  static __device__ i64 bottom() { return ~top(); }
};
template <>
struct Number<f32> {
  using Wrapping = f32;
  static __device__ f32 top() { return __uint_as_float(0x7f800000u); }
  static __device__ f32 bottom() { return -top(); }
};
template <>
struct Number<f64> {
  using Wrapping = f64;
  static __device__ f64 top() { return __longlong_as_double(0x7ff0000000000000ll); }
  static __device__ f64 bottom() { return -top(); }
};

template <class T, class W = typename Number<T>::Wrapping>
__device__ T negate(T x) {
  return T(-W(x));
}
template <class T, class W = typename Number<T>::Wrapping>
__device__ T add(T a, T b) {
  return T(W(a) + W(b));
}
template <class T, class W = typename Number<T>::Wrapping>
__device__ T subtract(T a, T b) {
  return T(W(a) - W(b));
}
template <class T, class W = typename Number<T>::Wrapping>
__device__ T multiply(T a, T b) {
  return T(W(a) * W(b));
}
template <class T>
__device__ T larger(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
__device__ T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
__device__ T integer_quotient(T a, T b) {
  return b == 0 ? 0 : b == -1 ? negate(a) : a / b;
}
template <class T>
__device__ T integer_remainder(T a, T b) {
  return b == 0 || b == -1 ? 0 : a % b;
}
template <class T>
__device__ T integer_power(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  T power = 1;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) power = multiply(power, base);
  }
  return power;
}

__device__ inline u64 threefry(u64 key, u64 counter) {
  const u32 keys[3] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1bd11bdau};
  const u32 turns[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 low = u32(counter) + keys[0];
  u32 high = u32(counter >> 32) + keys[1];
#pragma unroll
  for (u32 step = 1; step <= 20; ++step) {
    const u32 turn = turns[(step - 1) % 8];
    low += high;
    high = (high << turn | high >> (32 - turn)) ^ low;
    if (step % 4 != 0) continue;
    low += keys[step / 4 % 3];
    high += keys[(step / 4 + 1) % 3] + step / 4;
  }
  return u64(high) << 32 | low;
}

// Integers in the order of the numbers: NaN is the largest, and the two zeros are equal.
__device__ inline i32 sort_key(i32 x) { return x; }
__device__ inline i64 sort_key(i64 x) { return x; }
template <class Key, class T>
__device__ Key sort_key(T x, Key bits) {
  return x != x ? Number<Key>::top() : x == 0 ? 0 : x < 0 ? bits ^ Number<Key>::top() : bits;
}
__device__ inline i32 sort_key(f32 x) { return sort_key(x, i32(__float_as_uint(x))); }
__device__ inline i64 sort_key(f64 x) { return sort_key(x, __double_as_longlong(x)); }

// How many of the `count` ascending `items` are less than `item`, or if `or_equal`, are not greater.
template <class T, class Index>
__device__ Index count_below(const T* items, Index count, T item, bool or_equal) {
  const auto key = sort_key(item);
  Index low = 0;
  for (Index high = count; low < high;) {
    const Index middle = low + (high - low) / 2;
    const auto other = sort_key(items[middle]);
    if (other < key || (or_equal && other == key)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Indices.

template <class Index>
struct Divisor {
  alignas(8) Index value;
  alignas(8) u32 magic;
  u32 shift;
  __device__ operator Index() const { return value; }
};

// Divides `rest`, which is not negative, and returns the remainder.
template <class Index>
__device__ Index peel(Index& rest, const Divisor<Index>& by) {
  const Index whole = rest;
  rest = sizeof(Index) == 4 ? Index((__umulhi(u32(whole), by.magic) + u32(whole)) >> by.shift) : whole / by.value;
  return whole - rest * by.value;
}

// The window in which the tap at `offset` falls on the padded coordinate `at`, or -1.
template <class Index>
__device__ Index window_at(Index at, Index offset, const Divisor<Index>& stride, Index windows) {
  Index window = at - offset;
  return window >= 0 && peel(window, stride) == 0 && window < windows ? window : -1;
}

// Runs. A thread works on `kRun` elements at once, so that their loads overlap, or are one load.

#define EACH _Pragma("unroll") for (int e = 0; e < kRun; ++e)

// The positions `first`, `first + gap` and so on. Those that are `room` or more beyond the first do not exist.
template <class Index, int kRun>
struct Run {
  Index first, gap, room;

  __device__ bool live(int e) const { return e * gap < room; }
  // What does not exist has position 0, so that loads need no guard.
  __device__ Index at(int e) const { return live(e) ? first + e * gap : 0; }
  // Whether it lies within one row, wherever rows are a multiple of `kRun` long.
  __device__ bool is_packed() const { return gap == 1 && room >= kRun && (first & (kRun - 1)) == 0; }
};

// Narrow elements stay in whole words until they are used, so that nothing waits for one load before it starts the
// next.
template <class T, int kRun>
struct alignas(sizeof(T) * kRun < 16 ? sizeof(T) * kRun : 16) Pack {
  static constexpr int kWords = (sizeof(T) + 3) / 4;
  static constexpr int kBits = sizeof(T) < 4 ? 8 * sizeof(T) : 32;
  static constexpr u32 kMask = ~0u >> (32 - kBits);
  union Element {
    u32 words[kWords];
    T value;
  };

  __device__ T operator[](int e) const {
    Element x;
    for (int i = 0; i < kWords; ++i) x.words[i] = words[e * sizeof(T) / 4 + i] >> (e * kBits % 32);
    return x.value;
  }
  // The elements must be set in their order.
  __device__ void set(int e, T value) {
    Element x{};
    x.value = value;
    for (int i = 0; i < kWords; ++i) {
      u32& word = words[e * sizeof(T) / 4 + i];
      word = (e * kBits % 32 == 0 ? 0 : word) | (x.words[i] & kMask) << (e * kBits % 32);
    }
  }

  u32 words[sizeof(T) * kRun / 4];
};

// An array by its row-major positions. `kStride` is that along its rows: 1, 0, or 2 for any other.
template <int kStride, class T, class Offset>
struct View {
  T* data;
  Offset offset;
  // Whether the rows are a multiple of `kRun` long.
  bool fits;

  template <class Index>
  __device__ T& operator[](Index position) const {
    return data[offset(position)];
  }

  template <class Index, int kRun>
  __device__ __forceinline__ Pack<T, kRun> load(Run<Index, kRun> run) const {
    const T* const first = data + offset(run.at(0));
    if (is_one_access(first, run)) return *(const Pack<T, kRun>*)first;
    Pack<T, kRun> pack;
    if (kStride == 0 && fits && run.is_packed()) {
      const T same = *first;
      EACH pack.set(e, same);
    } else {
      EACH pack.set(e, data[offset(run.at(e))]);
    }
    return pack;
  }

  template <class Values, class Index, int kRun>
  __device__ __forceinline__ void store(const Values& values, Run<Index, kRun> run) const {
    T* const first = data + offset(run.at(0));
    if (is_one_access(first, run)) {
      Pack<T, kRun> pack;
      EACH pack.set(e, values[e]);
      *(Pack<T, kRun>*)first = pack;
    } else {
      EACH if (run.live(e)) data[offset(run.first + e * run.gap)] = values[e];
    }
  }

  template <class Index, int kRun>
  __device__ bool is_one_access(const T* first, Run<Index, kRun> run) const {
    return kStride == 1 && fits && run.is_packed() && u64(first) % alignof(Pack<T, kRun>) == 0;
  }
};

template <int kStride, class T, class Offset>
__device__ View<kStride, T, Offset> view(T* data, Offset offset, bool fits) {
  return {data, offset, fits};
}

// Faults.

struct Fault {
  u32 claimed;
  volatile i64* report;
};

template <class T>
__device__ T checked(T x, bool ok, bool live, Fault* fault, i64 id) {
  if (ok) return x;
  if (live && atomicExch(&fault->claimed, 1u) == 0) {
    fault->report[1] = x;
    __threadfence_system();
    fault->report[0] = id;
  }
  return 0;
}

// Reductions. Every thread of the block must make these calls.

template <class T>
struct Sum {
  static __device__ T identity() { return 0; }
  static __device__ T of(T a, T b) { return add(a, b); }
};
template <class T>
struct Product {
  static __device__ T identity() { return 1; }
  static __device__ T of(T a, T b) { return multiply(a, b); }
};
template <class T>
struct Maximum {
  static __device__ T identity() { return Number<T>::bottom(); }
  static __device__ T of(T a, T b) { return larger(a, b); }
};
template <class T>
struct Minimum {
  static __device__ T identity() { return Number<T>::top(); }
  static __device__ T of(T a, T b) { return smaller(a, b); }
};

template <class Op, class T>
__device__ T across_warp(T x, int lanes) {
  for (int gap = lanes / 2; gap > 0; gap /= 2) x = Op::of(x, __shfl_down_sync(0xffffffffu, x, gap, lanes));
  return __shfl_sync(0xffffffffu, x, 0, lanes);
}

// Reduces each run of `lanes` threads, a power of two, and gives all of them the same result.
template <class Op, class T>
__device__ T across_row(T x, int lanes) {
  x = across_warp<Op>(x, lanes < 32 ? lanes : 32);
  if (lanes <= 32) return x;
  __shared__ T of_warp[32];
  const int warp = threadIdx.x / 32;
  const int warps = lanes / 32;
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[warp] = x;
  __syncthreads();
  return across_warp<Op>(of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))], warps);
}

// Reduces the columns of a block of 256 threads that is `width` wide, into its first row.
template <class Op, class T>
__device__ T down_columns(T x, int width) {
  __shared__ T cells[256];
  const int thread = threadIdx.x;
  for (int gap = 128; gap >= width; gap /= 2) {
    if (thread >= gap && thread < 2 * gap) cells[thread] = x;
    __syncthreads();
    if (thread < gap) x = Op::of(x, cells[thread + gap]);
  }
  __syncthreads();
  return x;
}

// True in the last of the `blocks` that share `ticket`, which then sees what the others wrote. The ticket ends at 0.
__device__ inline bool arrives_last(u32* ticket, u32 blocks) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
  __syncthreads();
  __threadfence();
  return is_last;
}
