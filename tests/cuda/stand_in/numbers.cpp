#include <bit>

#include "core/element.hpp"
#include "stand_in.hpp"

namespace stand_in {

std::vector<double> read_numbers(const void* address, treadle::DType dtype, std::size_t count, bool tf32) {
  constexpr std::uint64_t kBeyondTf32 = (std::uint64_t{1} << (52 - 10)) - 1;
  std::vector<double> numbers(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double number = treadle::load_element(static_cast<const char*>(address) + i * itemsize(dtype), dtype).real();
    numbers[i] = tf32 ? std::bit_cast<double>(std::bit_cast<std::uint64_t>(number) & ~kBeyondTf32) : number;
  }
  return numbers;
}

void write_numbers(void* address, treadle::DType dtype, const std::vector<double>& numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    treadle::store_element(static_cast<char*>(address) + i * itemsize(dtype), dtype, numbers[i]);
  }
}

void require_unit_scales(const void* alpha, const void* beta, treadle::DType dtype) {
  const treadle::DType type = treadle::arithmetic_dtype(dtype);
  require(load_element(alpha, type).equals(1) && load_element(beta, type).equals(0), "a result is scaled");
}

treadle::DType dtype_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return treadle::DType::Float16;
    case CUDA_R_16BF: return treadle::DType::BFloat16;
    case CUDA_R_32F: return treadle::DType::Float32;
    case CUDA_R_64F: return treadle::DType::Float64;
    case CUDA_C_32F: return treadle::DType::Complex64;
    case CUDA_C_64F: return treadle::DType::Complex128;
    default: misuse("a data type is unknown");
  }
}

}  // namespace stand_in
