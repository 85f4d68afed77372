#include "core/element.hpp"

#include <cstring>
#include <limits>

#include "core/fail.hpp"
#include "core/float8.hpp"

namespace treadle {
namespace {

template <class T>
T load(const void* address, int index = 0) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(address) + index * sizeof(T), sizeof(T));
  return value;
}

template <class... T>
void store(void* address, T... parts) {
  auto* next = static_cast<std::byte*>(address);
  ((std::memcpy(next, &parts, sizeof(T)), next += sizeof(T)), ...);
}

}  // namespace

DType Scalar::dtype() const {
  switch (kind_) {
    case NumberKind::Bool: return DType::Bool;
    case NumberKind::Integer: return DType::Int64;
    case NumberKind::Floating: return default_dtype();
    default: return complex_dtype(default_dtype());
  }
}

std::string to_string(const Scalar& scalar) {
  switch (scalar.kind()) {
    case NumberKind::Bool: return scalar.as<bool>() ? "True" : "False";
    case NumberKind::Integer:
      return scalar.exceeds_int64() ? std::to_string(scalar.as<std::uint64_t>()) : std::to_string(scalar.integer());
    case NumberKind::Floating: return fmt::format("{}", scalar.real());
    default: return fmt::format("({}{:+}j)", scalar.real(), scalar.imag());
  }
}

Scalar load_element(const void* address, DType dtype) {
  switch (dtype) {
    case DType::Bool: return load<std::uint8_t>(address) != 0;
    case DType::UInt8: return load<std::uint8_t>(address);
    case DType::Int8: return load<std::int8_t>(address);
    case DType::Int16: return load<std::int16_t>(address);
    case DType::Int32: return load<std::int32_t>(address);
    case DType::Int64: return load<std::int64_t>(address);
    case DType::Float16: return static_cast<float>(load<Float16>(address));
    case DType::BFloat16: return static_cast<float>(load<BFloat16>(address));
    case DType::Float32: return load<float>(address);
    case DType::Float64: return load<double>(address);
    case DType::Complex64: return Scalar::complex(load<float>(address), load<float>(address, 1));
    case DType::Complex128: return Scalar::complex(load<double>(address), load<double>(address, 1));
    case DType::UInt16: return load<std::uint16_t>(address);
    case DType::UInt32: return load<std::uint32_t>(address);
    case DType::UInt64: return load<std::uint64_t>(address);
    default: return Float8Format::of(dtype).numbers[load<std::uint8_t>(address)];
  }
}

void store_element(void* address, DType dtype, const Scalar& value) {
  switch (dtype) {
    case DType::Bool: return store(address, value.as<bool>());
    case DType::UInt8:
    case DType::Int8: return store(address, value.as<std::uint8_t>());
    case DType::UInt16:
    case DType::Int16: return store(address, value.as<std::int16_t>());
    case DType::UInt32:
    case DType::Int32: return store(address, value.as<std::int32_t>());
    case DType::Int64: return store(address, value.integer());
    case DType::Float16: return store(address, Float16(value.as<float>()));
    case DType::BFloat16: return store(address, BFloat16(value.as<float>()));
    case DType::Float32: return store(address, value.as<float>());
    case DType::Float64: return store(address, value.as<double>());
    case DType::Complex64: return store(address, value.as<float>(), static_cast<float>(value.imag()));
    case DType::Complex128: return store(address, value.real(), value.imag());
    case DType::UInt64:
      return store(address, value.is_integral() || !(value.real() >= 0x1p63 && value.real() < 0x1p64)
                                ? value.as<std::uint64_t>()
                                : static_cast<std::uint64_t>(value.real()));
    default: return store(address, Float8Format::of(dtype).encode(value.as<float>()));
  }
}

Scalar highest_value(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Bool: return true;
    case DType::UInt8: return UINT8_MAX;
    case DType::Int8: return INT8_MAX;
    case DType::Int16: return INT16_MAX;
    case DType::Int32: return INT32_MAX;
    case DType::Int64: return INT64_MAX;
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    case DType::Float64: return std::numeric_limits<double>::max();
    case DType::UInt16: return UINT16_MAX;
    case DType::UInt32: return UINT32_MAX;
    case DType::UInt64: return UINT64_MAX;
    default: return Float8Format::of(dtype).highest;
  }
}

Scalar lowest_value(DType dtype) {
  if (dtype == DType::Bool) return false;
  if (is_unsigned(dtype)) return 0;
  if (dtype == DType::Float8E8M0FNU) return Float8Format::of(dtype).numbers[0];
  if (is_integral(dtype)) return -highest_value(dtype).integer() - 1;
  return -highest_value(dtype).real();
}

double epsilon(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return 0x1p-23;
    default: return is_float8(dtype) ? Float8Format::of(dtype).epsilon : 0x1p-52;
  }
}

}  // namespace treadle
