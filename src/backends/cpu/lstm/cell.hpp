#pragma once

#include <cstdint>

// The elementwise part of an LSTM's step, and of its derivative, for `count` units of one sample.

namespace treadle::cpu::lstm {

struct Step {
  std::int64_t count = 0;
  /// The distance from one gate to the next in `projected`, and from one row of `trace` to the next.
  std::int64_t size = 0;
  const float* projected = nullptr;
  /// The hidden state's share of the gates.
  const float* recurrent = nullptr;
  std::int64_t recurrent_stride = 0;
  /// Updated in place.
  float* memory = nullptr;
  float* hidden = nullptr;
  /// May be null.
  float* trace = nullptr;
};

struct StepGradient {
  std::int64_t count = 0;
  /// The distance from one row of `trace` or `of_gates` to the next.
  std::int64_t size = 0;
  const float* trace = nullptr;
  /// The gradient of the step's hidden state is the sum of these two.
  const float* of_output = nullptr;
  const float* of_hidden = nullptr;
  /// Of the memory after the step, and then of that before it.
  float* of_memory = nullptr;
  float* of_gates = nullptr;
};

void advance(const Step& step);
void retreat(const StepGradient& step);

}  // namespace treadle::cpu::lstm
