#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/dense/stored_rows.hpp"
#include "backends/cpu/highway.hpp"
#include "core/element.hpp"
#include "ir/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/stored_rows_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::quantized::kGroup;

constexpr int64_t kWidth = kLanes<float>;
constexpr int kGroupVectors = kGroup / kWidth;

using Group = std::array<Floats, kGroupVectors>;

template <class T>
HWY_INLINE auto load_integers(const std::byte* from) {
  return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<T, decltype(kFloats)>(), reinterpret_cast<const T*>(from)));
}

// A decoder gives the group `index` of a row. The one of a floating type also gives single numbers, for a row's end.

template <class T>
struct FloatDecoder {
  static constexpr int64_t kGroupBytes = kGroup * sizeof(T);

  static HWY_INLINE float number(const std::byte* row, int64_t index) {
    return static_cast<float>(reinterpret_cast<const T*>(row)[index]);
  }

  static HWY_INLINE Floats vector(const std::byte* from) {
    if constexpr (std::is_same_v<T, float>) {
      return hn::LoadU(kFloats, reinterpret_cast<const float*>(from));
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_integers<std::uint16_t>(from)));
    } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
      return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
#else
      // Highway's emulation loses infinities.
      HWY_ALIGN float wide[kWidth];
      for (int64_t i = 0; i < kWidth; ++i) wide[i] = number(from, i);
      return hn::Load(kFloats, wide);
#endif
    }
  }

  static HWY_INLINE Group group(const std::byte* row, int64_t index) {
    Group numbers;
    for (int v = 0; v < kGroupVectors; ++v) numbers[v] = vector(row + index * kGroupBytes + v * kWidth * sizeof(T));
    return numbers;
  }
};

template <int kBits>
struct CodeDecoder {
  static constexpr int64_t kGroupBytes = ir::quantized::group_bytes(kBits);

  static HWY_INLINE Floats scale(const std::byte* row, int64_t index) {
    // A bfloat16 is the upper half of a float32.
    std::int32_t bits = 0;
    std::memcpy(&bits, row + (index + 1) * kGroupBytes - sizeof bits, sizeof bits);
    return hn::BitCast(kFloats, hn::And(hn::Set(kIntegers, bits), hn::Set(kIntegers, -0x10000)));
  }

  static HWY_INLINE Group group(const std::byte* row, int64_t index) {
    const Floats factor = scale(row, index);
    const auto scaled = [&](auto codes) HWY_ATTR { return hn::ConvertTo(kFloats, codes) * factor; };
    Group numbers;
    for (int v = 0; v < ir::quantized::code_bytes(kBits) / kWidth; ++v) {
      const auto bytes = load_integers<std::int8_t>(row + index * kGroupBytes + v * kWidth);
      if constexpr (kBits == 8) {
        numbers[v] = scaled(bytes);
      } else {
#if HWY_TARGET == HWY_AVX3
        // A vector holds all sixteen weights that the group can have, and a permutation reads only four bits.
        const Floats table = Floats{_mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1)} * factor;
        numbers[0] = {_mm512_permutexvar_ps(bytes.raw, table.raw)};
        numbers[1] = {_mm512_permutexvar_ps(hn::ShiftRight<4>(bytes).raw, table.raw)};
#else
        numbers[v] = scaled(hn::ShiftRight<28>(hn::ShiftLeft<28>(bytes)));
        numbers[v + kGroupVectors / 2] = scaled(hn::ShiftRight<4>(bytes));
#endif
      }
    }
    return numbers;
  }
};

template <class Decoder>
concept HasPartialGroups = requires { Decoder::number(nullptr, 0); };

template <class Visitor>
HWY_INLINE void with_decoder(const StoredRows& rows, const Visitor& visit) {
  switch (rows.encoding) {
    case Encoding::Float32: return visit(FloatDecoder<float>());
    case Encoding::Float16: return visit(FloatDecoder<Float16>());
    case Encoding::BFloat16: return visit(FloatDecoder<BFloat16>());
    case Encoding::Int8: return visit(CodeDecoder<8>());
    case Encoding::Int4: return visit(CodeDecoder<4>());
  }
}

template <class Decoder>
HWY_INLINE void fetch_group(const std::byte* row, int64_t index) {
  for (int64_t line = 0; line < Decoder::kGroupBytes; line += 64)
    __builtin_prefetch(row + index * Decoder::kGroupBytes + line);
}

/// Floats are used up fast, and to ask for more of them at once would hold up the processor's own fetches.
template <class Decoder>
constexpr int64_t kAheadBytes = HasPartialGroups<Decoder> ? 768 : 2048;

/// The sum of the lanes of each of four vectors, which share the shuffles.
HWY_INLINE std::array<float, 4> totals_of(Floats a, Floats b, Floats c, Floats d) {
  std::array<float, 4> totals{};
#if HWY_TARGET == HWY_SCALAR
  totals = {hn::GetLane(a), hn::GetLane(b), hn::GetLane(c), hn::GetLane(d)};
#else
  const auto pairs = [](Floats x, Floats y)
                         HWY_ATTR { return hn::InterleaveLower(kFloats, x, y) + hn::InterleaveUpper(kFloats, x, y); };
  const auto fold = [&](const auto& self, auto tag, auto sums) HWY_ATTR -> void {
    if constexpr (kLanesOf<decltype(tag)> == 4) {
      hn::StoreU(sums, tag, totals.data());
    } else {
      const hn::Half<decltype(tag)> half;
      self(self, half, hn::LowerHalf(half, sums) + hn::UpperHalf(half, sums));
    }
  };
  fold(fold, kFloats, pairs(pairs(a, c), pairs(b, d)));
#endif
  return totals;
}

/// The weights are read as several streams, far apart, since one alone does not keep enough of memory busy.
template <class Decoder, int kRows>
void stream_weights(const ThinProduct product) {
  constexpr int kStreams = 4;
  // Short groups share a cache line, and so one request for it.
  constexpr int kAtOnce = kRows == 1 ? std::max<int>(68 / Decoder::kGroupBytes, 1) : 1;
  const auto& [m, n, x, x_stride, weights, c, c_stride] = product;
  const int64_t groups = weights.length / kGroup;
  const int64_t share = ceil_div<int64_t>(n, kStreams);
  for (int64_t turn = 0; turn < share; ++turn) {
    int64_t columns[kStreams];
    const std::byte* rows[kStreams];
    Floats sums[kRows][kStreams];
    for (int j = 0; j < kStreams; ++j) {
      columns[j] = std::min(j * share + turn, n - 1);
      rows[j] = weights.from(columns[j]).data;
      for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Zero(kFloats);
    }
    const auto add_group = [&](int64_t index) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int j = 0; j < kStreams; ++j) {
        const Group numbers = Decoder::group(rows[j], index);
        for (int v = 0; v < kGroupVectors; ++v) {
          for (int i = 0; i < kRows; ++i) {
            const Floats inputs = hn::LoadU(kFloats, x + i * x_stride + index * kGroup + v * kWidth);
            sums[i][j] = hn::MulAdd(inputs, numbers[v], sums[i][j]);
          }
        }
      }
    };
    int64_t index = 0;
    for (; index + kAtOnce <= groups; index += kAtOnce) {
      for (const std::byte* row : rows) fetch_group<Decoder>(row + kAheadBytes<Decoder>, index);
#pragma GCC unroll 4
      for (int next = 0; next < kAtOnce; ++next) add_group(index + next);
    }
    for (; kAtOnce > 1 && index < groups; ++index) add_group(index);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const std::array<float, 4> totals = totals_of(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
      for (int j = 0; j < kStreams; ++j) c[i * c_stride + columns[j]] = totals[j];
    }
  }
  if constexpr (HasPartialGroups<Decoder>) {
    for (int64_t j = 0; j < n && groups * kGroup < weights.length; ++j) {
      for (int64_t p = groups * kGroup; p < weights.length; ++p) {
        const float weight = Decoder::number(weights.from(j).data, p);
        for (int i = 0; i < kRows; ++i) c[i * c_stride + j] += x[i * x_stride + p] * weight;
      }
    }
  }
}

/// For the few rows of a short sentence, which would not repay the transpositions of a broadcasting tile. Four rows of
/// weights meet `kRows` rows of x at a time, while the next four are fetched.
template <class Decoder, int kRows>
void stream_weights_in_passes(const ThinProduct product) {
  constexpr int kColumns = 4;
  constexpr int64_t kVectorBytes = Decoder::kGroupBytes / kGroupVectors;
  const auto& [m, n, x, x_stride, weights, c, c_stride] = product;
  for (int64_t next = 0; next < n; next += kColumns) {
    const int64_t column = std::min(next, n - kColumns);
    const std::byte* const rows = weights.from(column).data;
    for (int64_t pass = 0; pass * kRows < m; ++pass) {
      const int64_t first = std::min(pass * kRows, m - kRows);
      const std::byte* const ahead = rows + (kColumns + pass % 2 * 2) * weights.stride_bytes;
      Floats sums[kRows][kColumns];
      for (auto& row : sums) {
        for (Floats& sum : row) sum = hn::Zero(kFloats);
      }
      for (int64_t p = 0, at = 0; p < weights.length; p += kWidth, at += kVectorBytes) {
        __builtin_prefetch(ahead + at);
        __builtin_prefetch(ahead + weights.stride_bytes + at);
        Floats numbers[kColumns];
        for (int j = 0; j < kColumns; ++j) numbers[j] = Decoder::vector(rows + j * weights.stride_bytes + at);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const Floats inputs = hn::LoadU(kFloats, x + (first + i) * x_stride + p);
          for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::MulAdd(inputs, numbers[j], sums[i][j]);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i)
        std::ranges::copy(totals_of(sums[i][0], sums[i][1], sums[i][2], sums[i][3]),
                          c + (first + i) * c_stride + column);
    }
  }
}

/// The columns of `kGroups` groups, from the group `first` on.
template <class Decoder, int kRows, int kGroups>
HWY_INLINE void mix_groups(const ThinProduct& product, int64_t first) {
  const auto [m, n, x, x_stride, weights, c, c_stride] = product;
  Floats sums[kRows][kGroups * kGroupVectors];
  for (auto& row : sums) {
    for (Floats& sum : row) sum = hn::Zero(kFloats);
  }
  const std::byte* row = weights.data;
  for (int64_t j = 0; j < n; ++j, row += weights.stride_bytes) {
    for (int g = 0; g < kGroups; ++g) {
      fetch_group<Decoder>(row + 16 * weights.stride_bytes, first + g);
      const Group numbers = Decoder::group(row, first + g);
      for (int i = 0; i < kRows; ++i) {
        Floats* some = sums[i] + g * kGroupVectors;
        for (int v = 0; v < kGroupVectors; ++v) some[v] = hn::MulAdd(splat(x[i * x_stride + j]), numbers[v], some[v]);
      }
    }
  }
  for (int i = 0; i < kRows; ++i) {
    for (int v = 0; v < kGroups * kGroupVectors; ++v)
      hn::StoreU(sums[i][v], kFloats, c + i * c_stride + first * kGroup + v * kWidth);
  }
}

template <class Decoder, int kRows>
void mix_weights(const ThinProduct product) {
  const int64_t groups = product.weights.length / kGroup;
  int64_t first = 0;
  if constexpr (kGroupVectors <= 2) {
    for (; first + 2 <= groups; first += 2) mix_groups<Decoder, kRows, 2>(product, first);
  }
  for (; first < groups; ++first) mix_groups<Decoder, kRows, 1>(product, first);
}

/// Calls `visit(decoder, rows)` with the count of rows as a constant.
template <class Visitor>
HWY_INLINE void with_kernel_for(const ThinProduct& product, const Visitor& visit) {
  with_decoder(product.weights, [&](auto decoder) HWY_ATTR {
    static_assert(ThinProduct::kMostRows == 4);
    if (product.m == 1) return visit(decoder, std::integral_constant<int, 1>());
    if (product.m == 2) return visit(decoder, std::integral_constant<int, 2>());
    if (product.m == 3) return visit(decoder, std::integral_constant<int, 3>());
    visit(decoder, std::integral_constant<int, 4>());
  });
}

}  // namespace

void widen_rows(const StoredRows& rows, int64_t count, int64_t first_column, int64_t columns, float* target,
                int64_t target_stride) {
  with_decoder(rows, [=]<class Decoder>(Decoder) HWY_ATTR {
    const int64_t first = first_column / kGroup;
    for (int64_t i = 0; i < count; ++i) {
      const std::byte* row = rows.from(i).data;
      float* to = target + i * target_stride;
      for (int64_t index = first; index < first + columns / kGroup; ++index, to += kGroup) {
        fetch_group<Decoder>(row + count * rows.stride_bytes, index);
        const Group numbers = Decoder::group(row, index);
        for (int v = 0; v < kGroupVectors; ++v) hn::StoreU(numbers[v], kFloats, to + v * kWidth);
      }
      if constexpr (HasPartialGroups<Decoder>) {
        for (int64_t p = columns / kGroup * kGroup; p < columns; ++p) *to++ = Decoder::number(row, first_column + p);
      }
    }
  });
}

int64_t find_most_rows(const StoredRows& weights) {
  const bool are_floats = weights.encoding != Encoding::Int8 && weights.encoding != Encoding::Int4;
  if (!kHas32Registers || !are_floats || weights.length % kGroup != 0) return ThinProduct::kMostRows;
  // More rows pay where they stay in the first cache, or where the other kernel would widen the weights first.
  return weights.encoding != Encoding::Float32 || weights.length <= 512 ? 24 : 12;
}

void multiply_thin(const ThinProduct& product) {
  if (product.m > ThinProduct::kMostRows) {
    return with_decoder(product.weights, [&]<class Decoder>(Decoder) HWY_ATTR {
      if constexpr (kHas32Registers && HasPartialGroups<Decoder>) {
        constexpr std::array kLoops{stream_weights_in_passes<Decoder, 3>, stream_weights_in_passes<Decoder, 4>,
                                    stream_weights_in_passes<Decoder, 5>, stream_weights_in_passes<Decoder, 6>};
        kLoops[ceil_div(product.m, std::max<int64_t>(ceil_div(product.m, 6), 2)) - 3](product);
      }
    });
  }
  with_kernel_for(product,
                  [&]<class Decoder>(Decoder, auto rows) HWY_ATTR { stream_weights<Decoder, rows()>(product); });
}

void mix_thin(const ThinProduct& product) {
  with_kernel_for(product, [&]<class Decoder>(Decoder, auto rows) HWY_ATTR {
    if constexpr (HasPartialGroups<Decoder>) mix_weights<Decoder, rows()>(product);
  });
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(widen_rows);
void widen(const StoredRows& rows, int64_t count, int64_t first_column, int64_t columns, float* target,
           int64_t target_stride) {
  HWY_DYNAMIC_DISPATCH(widen_rows)(rows, count, first_column, columns, target, target_stride);
}

HWY_EXPORT(find_most_rows);
bool is_thin(int64_t m, int64_t n, const StoredRows& weights) {
  return m <= ThinProduct::kMostRows || (n >= 4 && m <= HWY_DYNAMIC_DISPATCH(find_most_rows)(weights));
}

HWY_EXPORT(multiply_thin);
void multiply(const ThinProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_thin)(product); }

HWY_EXPORT(mix_thin);
void mix(const ThinProduct& product) { HWY_DYNAMIC_DISPATCH(mix_thin)(product); }

}  // namespace treadle::cpu
#endif
