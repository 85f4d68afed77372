#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "treadle/dtype.hpp"
#include "treadle/scalar.hpp"

// The C++ types of elements, and single elements in host memory.

namespace treadle {

/// IEEE binary16. Conversions round to the nearest, ties to even.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 aligns a subnormal's mantissa, and the addition itself rounds it.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const std::uint32_t finite = magnitude < 0x38800000U ? subnormal : normal;
    const std::uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    bits = static_cast<std::uint16_t>(((word >> 16) & 0x8000U) | (magnitude >= 0x47800000U ? special : finite));
  }
  explicit operator float() const {
    const std::uint32_t shifted = (bits & 0x7fffU) << 13;
    const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(shifted + 0x38800000U) - 0x1p-14F);
    const std::uint32_t normal = shifted + (shifted >= 0x0f800000U ? 0x70000000U : 0x38000000U);
    return std::bit_cast<float>((shifted < 0x00800000U ? subnormal : normal) | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a float32. Conversions round to the nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

/// An element that is only moved.
template <std::size_t Bytes>
struct Opaque {
  std::uint64_t words[Bytes / 8];
};

/// Calls `visit(T{})` with a trivial type of `bytes` bytes.
template <class Visitor>
decltype(auto) visit_itemsize(std::size_t bytes, Visitor&& visit) {
  switch (bytes) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    case 8: return visit(std::uint64_t{});
    default: return visit(Opaque<16>{});
  }
}

/// Whether back ends know `dtype`.
constexpr bool is_native(DType dtype) { return static_cast<int>(dtype) < detail::kNativeDTypeCount; }

/// The native dtype in which the bits of `dtype` are kept and moved.
constexpr DType native_dtype(DType dtype) {
  if (is_native(dtype)) return dtype;
  if (is_float8(dtype)) return DType::UInt8;
  return dtype == DType::UInt16 ? DType::Int16 : (dtype == DType::UInt32 ? DType::Int32 : DType::Int64);
}

/// The dtype in which arithmetic on a real `dtype` is done: int32, int64, float32 or float64. Uint64 and the 8-bit
/// floats have none, and are returned as they are.
constexpr DType arithmetic_dtype(DType dtype) {
  if (dtype <= DType::Int32 || dtype == DType::UInt16) return DType::Int32;
  if (dtype == DType::UInt32) return DType::Int64;
  return is_half(dtype) ? DType::Float32 : dtype;
}

/// The type in which arithmetic on `T` wraps, where a signed integer would overflow.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

/// Calls `visit(T{})` with the element type of an arithmetic dtype.
template <class Visitor>
decltype(auto) visit_arithmetic(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::Int32: return visit(std::int32_t{});
    case DType::Int64: return visit(std::int64_t{});
    case DType::Float32: return visit(float{});
    default: return visit(double{});
  }
}

Scalar load_element(const void* address, DType dtype);
/// Converts as a cast does: integers wrap and floats round.
void store_element(void* address, DType dtype, const Scalar& value);

/// The extreme finite values of a real dtype.
Scalar lowest_value(DType dtype);
Scalar highest_value(DType dtype);
/// The gap between 1 and the next value of a floating or complex dtype.
double epsilon(DType dtype);

}  // namespace treadle
