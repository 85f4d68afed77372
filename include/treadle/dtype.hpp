#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace treadle {

enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
  // These are for storing: they can be moved, compared and converted, and have little or no arithmetic.
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3FN,
  Float8E5M2,
  Float8E4M3FNUZ,
  Float8E5M2FNUZ,
  Float8E8M0FNU,
};

namespace detail {
inline constexpr int kDTypeCount = 20;
/// Back ends know only the first dtypes, and carry the others as integers of the same size.
inline constexpr int kNativeDTypeCount = 12;

/// `std::complex`, described so that this header need not include that heavy one.
template <class T>
concept ComplexNumber = requires(T number) {
  typename T::value_type;
  number.real();
  number.imag();
};
}  // namespace detail

/// The kinds of number, in the order in which they promote.
enum class NumberKind : std::uint8_t { Bool, Integer, Floating, Complex };

constexpr NumberKind kind_of(DType dtype) {
  if (dtype == DType::Bool) return NumberKind::Bool;
  if (dtype <= DType::Int64) return NumberKind::Integer;
  if (dtype <= DType::Float64) return NumberKind::Floating;
  if (dtype <= DType::Complex128) return NumberKind::Complex;
  return dtype <= DType::UInt64 ? NumberKind::Integer : NumberKind::Floating;
}
constexpr bool is_floating(DType dtype) { return kind_of(dtype) == NumberKind::Floating; }
constexpr bool is_complex(DType dtype) { return kind_of(dtype) == NumberKind::Complex; }
/// Bool or an integer: the dtypes that have no gradient.
constexpr bool is_integral(DType dtype) { return kind_of(dtype) <= NumberKind::Integer; }
/// Float16 or BFloat16.
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float8(DType dtype) { return dtype >= DType::Float8E4M3FN; }
/// UInt8, UInt16, UInt32 or UInt64.
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::UInt8 || (dtype >= DType::UInt16 && dtype <= DType::UInt64);
}

/// The bytes of one element.
constexpr std::size_t itemsize(DType dtype) {
  constexpr std::uint8_t kBytes[detail::kDTypeCount] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 2, 4, 8, 1, 1, 1, 1, 1};
  return kBytes[static_cast<int>(dtype)];
}

/// The dtype of a complex number's parts; any other dtype is returned as it is.
constexpr DType real_dtype(DType dtype) {
  if (dtype == DType::Complex64) return DType::Float32;
  return dtype == DType::Complex128 ? DType::Float64 : dtype;
}
/// The smallest complex dtype that holds a floating or complex `dtype`.
constexpr DType complex_dtype(DType dtype) {
  return real_dtype(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

/// The smallest dtype that holds both, by PyTorch's rules. As there, the dtypes for storing mix with few others.
DType promote_types(DType a, DType b);

/// "float32"
std::string_view to_string(DType dtype);

/// The dtype of floating tensors made without one; float32 at the start.
DType default_dtype();
void set_default_dtype(DType dtype);

/// The dtype whose elements are the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<T, std::uint8_t>)
    return DType::UInt8;
  else if constexpr (std::is_same_v<T, std::int8_t>)
    return DType::Int8;
  else if constexpr (std::is_same_v<T, std::int16_t>)
    return DType::Int16;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return DType::Int32;
  else if constexpr (std::is_same_v<T, std::int64_t>)
    return DType::Int64;
  else if constexpr (std::is_same_v<T, std::uint16_t>)
    return DType::UInt16;
  else if constexpr (std::is_same_v<T, std::uint32_t>)
    return DType::UInt32;
  else if constexpr (std::is_same_v<T, std::uint64_t>)
    return DType::UInt64;
  else if constexpr (std::is_same_v<T, float>)
    return DType::Float32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::Float64;
  else if constexpr (detail::ComplexNumber<T>)
    return complex_dtype(dtype_of<typename T::value_type>());
  else {
    static_assert(sizeof(T) == 0, "no dtype has this element type");
  }
}

}  // namespace treadle
