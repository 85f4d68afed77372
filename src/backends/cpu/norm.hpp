#pragma once

#include <cstdint>

namespace treadle::cpu {

/// Float32 rows, each of which a layer norm or an RMS norm standardises.
struct NormRows {
  const float* x = nullptr;
  std::int64_t length = 0;
  /// Either may be null. They have a number for each `run` elements of a row, and start again after `period` rows.
  const float* weight = nullptr;
  const float* bias = nullptr;
  std::int64_t run = 1;
  std::int64_t period = 1;
  float eps = 0;
  bool is_centred = true;
  float* result = nullptr;
  /// A number for each row.
  float* means = nullptr;
  float* inverse_deviations = nullptr;
};

void standardize(const NormRows& rows, std::int64_t first, std::int64_t last);

/// The softmax of each row, or its logarithm.
void softmax(const float* x, float* result, std::int64_t rows, std::int64_t length, bool is_log);

}  // namespace treadle::cpu
