#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/loops.hpp"
#include "core/element.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/map_loop.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::Prim;
using Byte = std::uint8_t;

/// to[i][j] = from[j][i], in squares of the widest vector that fits. The last ones overlap their neighbours.
template <class T>
void transpose_in_registers(T* to, int64_t to_row, const T* from, int64_t from_column, int64_t rows, int64_t columns) {
  with_vector_within<T>(std::min(rows, columns), [=](auto d) HWY_ATTR {
    constexpr int kSide = kLanesOf<decltype(d)>;
    for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
      for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
        const int64_t row = std::min(next_row, rows - kSide);
        const int64_t column = std::min(next_column, columns - kSide);
        std::array<hn::Vec<decltype(d)>, kSide> lines;
        for (int j = 0; j < kSide; ++j) lines[j] = hn::LoadU(d, from + (column + j) * from_column + row);
#if HWY_TARGET != HWY_SCALAR
        if constexpr (kSide > 1) {
          // Each round moves one bit of a lane's index into the line's.
#pragma GCC unroll 4
          for (int round = 1; round < kSide; round *= 2) {
            const auto old = lines;
            for (int j = 0; j < kSide / 2; ++j) {
              lines[j] = hn::ConcatEven(d, old[2 * j + 1], old[2 * j]);
              lines[j + kSide / 2] = hn::ConcatOdd(d, old[2 * j + 1], old[2 * j]);
            }
          }
        }
#endif
        for (int i = 0; i < kSide; ++i) hn::StoreU(lines[i], d, to + (row + i) * to_row + column);
      }
    }
  });
}

/// The same for items of any size, through a square in memory.
template <class T>
void transpose_in_memory(T* to, int64_t to_row, const T* from, int64_t from_column, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = kTransposedRows;
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      T* out = to + row * to_row + column;
      const T* in = from + column * from_column + row;
      const auto copy_square = [&](int64_t height, int64_t width) {
        T square[kSide][kSide];
        for (int64_t j = 0; j < width; ++j) std::memcpy(square[j], in + j * from_column, height * sizeof(T));
        for (int64_t i = 0; i < height; ++i) {
          for (int64_t j = 0; j < width; ++j) out[i * to_row + j] = square[j][i];
        }
      };
      // With constant sizes, the full square becomes vector shuffles.
      if (row + kSide <= rows && column + kSide <= columns)
        copy_square(kSide, kSide);
      else
        copy_square(std::min(kSide, rows - row), std::min(kSide, columns - column));
    }
  }
}

template <class T>
void copy_block(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns) {
  // Very short rows are copied a column at a time.
  const bool transposes = to_pitch.column == 1 && from_pitch.row == 1 && from_pitch.column > 1;
  if (columns < (transposes ? 4 : 8) && rows > 2 * columns) {
    std::swap(rows, columns);
    std::swap(to_pitch.row, to_pitch.column);
    std::swap(from_pitch.row, from_pitch.column);
  } else if (transposes && rows >= 4) {
    auto* target = static_cast<T*>(to);
    const auto* source = static_cast<const T*>(from);
    if constexpr (sizeof(T) == 4 || sizeof(T) == 8)
      return transpose_in_registers(target, to_pitch.row, source, from_pitch.column, rows, columns);
    else
      return transpose_in_memory(target, to_pitch.row, source, from_pitch.column, rows, columns);
  }
  const auto each_row = [&](const auto& copy_row) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_row(static_cast<T*>(to) + row * to_pitch.row, static_cast<const T*>(from) + row * from_pitch.row);
    }
  };
  if (to_pitch.column == 1 && from_pitch.column == 1) {
    // Not memcpy: on AMD processors it is six times slower where a row moves by a few elements, as in a shift.
    each_row([&](T* out, const T* in) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) out[i] = in[i];
    });
  } else if (to_pitch.column == 1 && from_pitch.column == -1) {
    each_row([&](T* out, const T* in) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) out[i] = in[-i];
    });
  } else if (to_pitch.column == 1 && from_pitch.column == 0) {
    each_row([&](T* out, const T* in) {
      const T value = *in;
      for (int64_t i = 0; i < columns; ++i) out[i] = value;
    });
  } else {
    each_row([&](T* out, const T* in) {
      for (int64_t i = 0; i < columns; ++i) out[i * to_pitch.column] = in[i * from_pitch.column];
    });
  }
}

template <class T>
void copy(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  if (out != a) std::memcpy(out, a, count * sizeof(T));
}

template <class T>
void fill(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  copy_block<T>(out, {}, a, {0, 0}, 1, count);
}

template <class T>
MapLoop select(UniformMask uniform) {
  using Choose = decltype([](Byte condition, T a, T b) { return condition ? a : b; });
  switch (uniform) {
    case 0: return map<Choose, 0, T, Byte, T, T>;
    case 2: return map<Choose, 2, T, Byte, T, T>;
    case 4: return map<Choose, 4, T, Byte, T, T>;
    case 6: return map<Choose, 6, T, Byte, T, T>;
    default: return nullptr;
  }
}

template <class T>
MapLoop complex_parts(Prim prim) {
  using Pair = std::array<T, 2>;
  if (prim == Prim::Complex) return map<decltype([](T real, T imag) { return Pair{real, imag}; }), 0, Pair, T, T>;
  if (prim == Prim::Real) return map<decltype([](Pair z) { return z[0]; }), 0, T, Pair>;
  return map<decltype([](Pair z) { return z[1]; }), 0, T, Pair>;
}

template <class To, class From>
struct Convert {
  auto operator()(From value) const {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      // A float goes to a narrow integer through a wider one, and so wraps. What does not fit that becomes its lowest
      // value, as in PyTorch on x86.
      using Wide = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
      constexpr auto kLowest = static_cast<From>(std::numeric_limits<Wide>::lowest());
      return static_cast<Wide>(std::abs(value) < -kLowest ? value : kLowest);
    } else {
      return value;
    }
  }
};

/// Calls `visit(T{})` for a real dtype that is no 16-bit float; bools are bytes.
template <class Visitor>
MapLoop visit_plain(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: return visit(Byte{});
    case DType::Int8: return visit(std::int8_t{});
    case DType::Int16: return visit(std::int16_t{});
    default: return visit_arithmetic(dtype, visit);
  }
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
/// The processor's own conversion between float32 and float16. The tail takes it too, as NaNs' bits would differ.
template <class To, class From>
void convert_float16(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  constexpr int64_t kLanes = 8;
  const auto convert = [](To* to, const From* from) {
    if constexpr (std::is_same_v<From, float>) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
    } else {
      _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
    }
  };
  auto* to = static_cast<To*>(out);
  const auto* from = static_cast<const From*>(a);
  for (; count >= kLanes; count -= kLanes, to += kLanes, from += kLanes) convert(to, from);
  if (count == 0) return;
  From tail[kLanes]{};
  To converted[kLanes];
  std::copy_n(from, count, tail);
  convert(converted, tail);
  std::copy_n(converted, count, to);
}
#endif

template <class Half>
MapLoop half_cast(bool to_half) {
  using Bits = std::uint16_t;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if (std::is_same_v<Half, Float16>) return to_half ? convert_float16<Bits, float> : convert_float16<float, Bits>;
#endif
  if (to_half) return map<decltype([](float value) { return Half(value).bits; }), 0, Bits, float>;
  return map<decltype([](Bits bits) { return static_cast<float>(std::bit_cast<Half>(bits)); }), 0, float, Bits>;
}

template <class T>
void iota(void* out, const void* /*a*/, const void* /*b*/, const void* position, int64_t count) {
  auto next = static_cast<std::make_unsigned_t<T>>(*static_cast<const int64_t*>(position));
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = static_cast<T>(next++);
}

/// Threefry-2x32 with 20 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
template <class T>
void random_bits(void* out, const void* key, const void* counter, const void* position, int64_t count) {
  using Word = std::uint32_t;
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto seed = *static_cast<const std::uint64_t*>(key);
  const auto first = *static_cast<const std::uint64_t*>(counter) + *static_cast<const std::uint64_t*>(position);
  const Word keys[] = {Word(seed), Word(seed >> 32), Word(seed) ^ Word(seed >> 32) ^ 0x1bd11bdaU};
  const auto first_low = Word(first);
  const auto first_high = Word(first >> 32);
  for (Word i = 0; i < Word(count); ++i) {
    Word low = first_low + i;
    Word high = first_high + (low < first_low) + keys[1];
    low += keys[0];
#pragma GCC unroll 20
    for (int round = 0; round < 20; ++round) {
      low += high;
      high = (high << kRotations[round % 8] | high >> (32 - kRotations[round % 8])) ^ low;
      if (round % 4 == 3) {
        low += keys[(round / 4 + 1) % 3];
        high += keys[(round / 4 + 2) % 3] + round / 4 + 1;
      }
    }
    static_cast<T*>(out)[i] = static_cast<T>(std::uint64_t{high} << 32 | low);
  }
}

}  // namespace

CopyLoop find_copy(std::size_t bytes) {
  return visit_itemsize(bytes, []<class T>(T) -> CopyLoop { return copy_block<T>; });
}

template <class T>
void look_up(void* out, const void* table, const void* positions, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    static_cast<T*>(out)[i] = static_cast<const T*>(table)[static_cast<const int64_t*>(positions)[i]];
}

MapLoop find_movement(Prim prim, DType result, UniformMask uniform) {
  if (prim == Prim::Copy || prim == Prim::Select || prim == Prim::Gather) {
    return visit_itemsize(itemsize(result), [&]<class T>(T) -> MapLoop {
      if (prim == Prim::Gather) return look_up<T>;
      if (prim == Prim::Select) return select<T>(uniform);
      return uniform ? fill<T> : copy<T>;
    });
  }
  if (uniform) return nullptr;
  return real_dtype(result) == DType::Float32 ? complex_parts<float>(prim) : complex_parts<double>(prim);
}

MapLoop find_cast(DType to, DType from) {
  if (to == DType::Float16 || from == DType::Float16) return half_cast<Float16>(is_half(to));
  if (to == DType::BFloat16 || from == DType::BFloat16) return half_cast<BFloat16>(is_half(to));
  return visit_plain(from, [&]<class From>(From) -> MapLoop {
    if (to == DType::Bool) return map<decltype([](From value) { return value != 0; }), 0, Byte, From>;
    return visit_plain(to, []<class To>(To) -> MapLoop { return map<Convert<To, From>, 0, To, From>; });
  });
}

MapLoop find_sequence(Prim prim, DType dtype) {
  if (prim == Prim::Iota) return dtype == DType::Int32 ? iota<std::int32_t> : iota<int64_t>;
  return dtype == DType::Int32 ? random_bits<std::int32_t> : random_bits<int64_t>;
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(find_copy);
CopyLoop copy_loop(std::size_t itemsize) { return HWY_DYNAMIC_DISPATCH(find_copy)(itemsize); }

HWY_EXPORT(find_movement);
MapLoop movement_loop(ir::Prim prim, DType result, UniformMask uniform) {
  return HWY_DYNAMIC_DISPATCH(find_movement)(prim, result, uniform);
}

HWY_EXPORT(find_cast);
MapLoop cast_loop(DType to, DType from) { return HWY_DYNAMIC_DISPATCH(find_cast)(to, from); }

HWY_EXPORT(find_sequence);
MapLoop sequence_loop(ir::Prim prim, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_sequence)(prim, dtype); }

}  // namespace treadle::cpu
#endif
