// What cuDNN's graphs compute, as plain loops.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cudnn.hpp"

namespace stand_in {
namespace {

using std::int64_t;
using Numbers = std::vector<double>;

/// Results are dense in some order, and start as zeros.
std::map<int, Numbers> read_all(const GraphWork& work, const auto& is_result) {
  std::map<int, Numbers> values;
  for (const auto& [role, x] : work.arrays) {
    const bool tf32 = x.dtype == treadle::DType::Float32 && work.uses_tensor_cores && work.result >= 0;
    values[role] = is_result(role) ? Numbers(x.extent()) : read_numbers(x.memory, x.dtype, x.extent(), tf32);
  }
  return values;
}

}  // namespace

void convolve(const GraphWork& work) {
  const GraphArray& input = work.arrays.at(0);
  const GraphArray& weight = work.arrays.at(1);
  const GraphArray& output = work.arrays.at(2);
  auto values = read_all(work, [&](int role) { return role == work.result; });
  Numbers& result = values[work.result];
  const Numbers& first = values[(work.result + 1) % 3];
  const Numbers& second = values[(work.result + 2) % 3];
  const int64_t groups = input.sizes[1] / weight.sizes[1];
  for (int64_t o = 0; o < static_cast<int64_t>(output.extent()); ++o) {
    const int64_t column = o % output.sizes[3];
    const int64_t row = o / output.sizes[3] % output.sizes[2];
    const int64_t filter = o / output.sizes[3] / output.sizes[2] % output.sizes[1];
    const int64_t sample = o / output.sizes[3] / output.sizes[2] / output.sizes[1];
    const int64_t first_channel = filter / (output.sizes[1] / groups) * weight.sizes[1];
    for (int64_t tap = 0; tap < weight.sizes[2] * weight.sizes[3]; ++tap) {
      const auto [down, across] = std::div(tap, weight.sizes[3]);
      const int64_t y = row * work.stride[0] - work.padding[0] + down * work.dilation[0];
      const int64_t x = column * work.stride[1] - work.padding[1] + across * work.dilation[1];
      if (y < 0 || y >= input.sizes[2] || x < 0 || x >= input.sizes[3]) continue;
      for (int64_t c = 0; c < weight.sizes[1]; ++c) {
        const std::size_t at[] = {input.at(sample, first_channel + c, y, x), weight.at(filter, c, down, across),
                                  output.at(sample, filter, row, column)};
        result[at[work.result]] += first[at[(work.result + 1) % 3]] * second[at[(work.result + 2) % 3]];
      }
    }
  }
  write_numbers(work.arrays.at(work.result).memory, input.dtype, result);
}

void attend(const GraphWork& work) {
  enum : std::uint8_t { kQuery, kKey, kValue, kBias, kOfOutput, kOutput, kLogSumExp, kOfQuery, kOfKey, kOfValue };
  const bool is_backward = work.arrays.contains(kOfOutput);
  const auto is_result = [&](int role) { return role >= (is_backward ? kOfQuery : kOutput); };
  auto values = read_all(work, is_result);
  auto arrays = work.arrays;
  for (auto& [role, x] : arrays) {
    if (x.strides[3] == 1) continue;
    // The front end has transposed it.
    std::swap(x.sizes[2], x.sizes[3]);
    std::swap(x.strides[2], x.strides[3]);
  }
  const auto [samples, heads, rows, depth] = arrays[kQuery].sizes;
  const int64_t width = arrays[kValue].sizes[3];
  for (int64_t i = 0; i < samples * heads * rows; ++i) {
    const int64_t row = i % rows;
    const int64_t keys = work.is_causal ? std::min(row + 1, arrays[kKey].sizes[2]) : arrays[kKey].sizes[2];
    const auto row_of = [&, heads = heads, rows = rows](int role, int64_t index) -> double* {
      if (!values.contains(role)) return nullptr;
      const GraphArray& x = arrays[role];
      return &values[role][x.at(i / rows / heads % x.sizes[0], i / rows % heads / (heads / x.sizes[1]), index, 0)];
    };
    const auto rows_of = [&](int role) {
      return [first = row_of(role, 0), step = arrays[role].strides[2]](int64_t key) { return first + key * step; };
    };
    const auto dot = [](const double* a, const double* b, int64_t count) {
      return std::inner_product(a, a + count, b, 0.0);
    };
    const auto add = [](double* to, double factor, const double* from, int64_t count) {
      for (int64_t j = 0; j < count; ++j) to[j] += factor * from[j];
    };
    const double* query = row_of(kQuery, row);
    const double* bias = row_of(kBias, row);
    const auto key = rows_of(kKey);
    const auto value = rows_of(kValue);
    double* output = row_of(kOutput, row);
    double& log_sum_exp = *row_of(kLogSumExp, row);

    Numbers logits(keys);
    for (int64_t k = 0; k < keys; ++k) logits[k] = work.scale * dot(query, key(k), depth) + (bias ? bias[k] : 0);
    if (!is_backward) {
      const double peak = std::ranges::max(logits);
      double total = 0;
      for (const double logit : logits) total += std::exp(logit - peak);
      log_sum_exp = peak + std::log(total);
      for (int64_t k = 0; k < keys; ++k) add(output, std::exp(logits[k] - log_sum_exp), value(k), width);
      continue;
    }
    const double* of_output = row_of(kOfOutput, row);
    double* of_query = row_of(kOfQuery, row);
    const auto of_key = rows_of(kOfKey);
    const auto of_value = rows_of(kOfValue);
    const double mean = dot(of_output, output, width);
    for (int64_t k = 0; k < keys; ++k) {
      const double weight = std::exp(logits[k] - log_sum_exp);
      const double of_score = work.scale * weight * (dot(of_output, value(k), width) - mean);
      add(of_value(k), weight, of_output, width);
      add(of_key(k), of_score, query, depth);
      add(of_query, of_score, key(k), depth);
    }
  }
  for (const auto& [role, x] : work.arrays) {
    if (is_result(role)) write_numbers(x.memory, x.dtype, values[role]);
  }
}

}  // namespace stand_in
