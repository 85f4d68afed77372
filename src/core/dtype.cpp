#include "treadle/dtype.hpp"

#include <algorithm>
#include <atomic>

#include "core/base.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace {
constinit std::atomic<DType> default_floating{DType::Float32};
}

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (!is_native(high)) {
    if (is_unsigned(high) && is_floating(low)) return low;
    fail("{} and {} have no dtype that holds both; convert one with .to()", a, b);
  }
  // Three pairs have no member that holds the other.
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::Float64 && high == DType::Complex64) return DType::Complex128;
  return high;
}

std::string_view to_string(DType dtype) {
  constexpr std::string_view kNames[kDTypeCount] = {
      "bool",     "uint8",         "int8",        "int16",           "int32",           "int64",         "float16",
      "bfloat16", "float32",       "float64",     "complex64",       "complex128",      "uint16",        "uint32",
      "uint64",   "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"};
  return kNames[static_cast<int>(dtype)];
}

DType default_dtype() { return default_floating.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (!is_floating(dtype)) fail(ErrorKind::Type, "set_default_dtype: {} is not a floating dtype", dtype);
  if (is_float8(dtype)) fail(ErrorKind::Type, "set_default_dtype: {} has no arithmetic", dtype);
  default_floating = dtype;
}

}  // namespace treadle
