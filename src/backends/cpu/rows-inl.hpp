// What vector loops over rows share. Highway includes this file once for each instruction set.

#if defined(TREADLE_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_ROWS_INL
#undef TREADLE_CPU_ROWS_INL
#else
#define TREADLE_CPU_ROWS_INL
#endif

#include "backends/cpu/highway.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "core/base.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

template <class D>
inline constexpr int64_t kLanesOf = static_cast<int64_t>(hn::MaxLanes(D()));
template <class T>
inline constexpr int64_t kLanes = kLanesOf<hn::ScalableTag<T>>;
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

/// The size of the next piece, when `remaining` is cut into as few and as even pieces of at most `limit` as can be.
constexpr int64_t next_piece(int64_t remaining, int64_t limit) {
  if (remaining <= limit) return remaining;
  return remaining >= limit * limit ? limit : ceil_div(remaining, ceil_div(remaining, limit));
}

/// Calls `visit(tag)` with the widest vector of `T` that has at most `width` lanes. A row is then covered by whole
/// vectors, the last of which overlaps its neighbour: that needs no masked store, which is slow on some processors.
template <class T, std::size_t kLimit = hn::MaxLanes(hn::ScalableTag<T>()), class Visitor>
HWY_INLINE void with_vector_within(int64_t width, const Visitor& visit) {
  if constexpr (kLimit > 1) {
    if (width < static_cast<int64_t>(kLimit)) return with_vector_within<T, kLimit / 2>(width, visit);
  }
  visit(hn::CappedTag<T, kLimit>());
}

/// The first `count` lanes, and zeros. No memory beyond them is touched.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_first(D d, const T* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  HWY_ALIGN T lanes[kLanesOf<D>]{};
  std::copy_n(from, count, lanes);
  return hn::Load(d, lanes);
#endif
}

template <class D, class T>
HWY_INLINE void store_first(hn::Vec<D> vector, D d, T* to, int64_t count) {
#if HWY_TARGET != HWY_AVX3
  if (count == kLanesOf<D>) return hn::StoreU(vector, d, to);
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(vector, hn::FirstN(d, count), d, to);
#else
  HWY_ALIGN T lanes[kLanesOf<D>];
  hn::Store(vector, d, lanes);
  std::copy_n(lanes, count, to);
#endif
}

/// `function(load)` gives each vector of the result, where `load(array)` reads the same lanes of an array.
template <class Function>
HWY_INLINE void fill_row(float* result, int64_t first, int64_t last, const Function& function) {
  const hn::ScalableTag<float> d;
  int64_t i = first;
  for (; i + kLanes<float> <= last; i += kLanes<float>)
    hn::StoreU(function([d, i](const float* array) HWY_ATTR { return hn::LoadU(d, array + i); }), d, result + i);
  if (i == last) return;
  const auto load_rest = [&](const float* array) HWY_ATTR { return load_first(d, array + i, last - i); };
  store_first(function(load_rest), d, result + i, last - i);
}

/// Copies `width` elements, at least one, from each `source(row)` to rows that are `stride` apart.
template <class T, class Source>
HWY_INLINE void copy_rows(const Source& source, int64_t rows, int64_t width, T* target, int64_t stride) {
  with_vector_within<T>(width, [&](auto d) HWY_ATTR {
    constexpr int64_t kWidth = kLanesOf<decltype(d)>;
    const int64_t last = width - kWidth;
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = source(row);
      T* to = target + row * stride;
      hn::StoreU(hn::LoadU(d, from), d, to);
      for (int64_t x = kWidth; x < last; x += kWidth) hn::StoreU(hn::LoadU(d, from + x), d, to + x);
      hn::StoreU(hn::LoadU(d, from + last), d, to + last);
    }
  });
}

template <class T>
HWY_INLINE void copy_rows(const T* source, int64_t source_stride, int64_t rows, int64_t width, T* target,
                          int64_t stride) {
  copy_rows([=](int64_t row) HWY_ATTR { return source + row * source_stride; }, rows, width, target, stride);
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
