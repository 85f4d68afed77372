#pragma once

#include <cstdint>

namespace treadle::cpu {

/// Makes each of `count` rows a weighted sum of `taps` rows of `x`. Positions and weights are [taps, stride].
template <class Sample, class Sum>
struct Blend {
  const Sample* x;
  const std::int64_t* positions;
  const Sum* weights;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t width;
  Sum* result;
};

void blend(const Blend<float, float>& rows);
void blend(const Blend<std::uint8_t, std::int32_t>& rows);

}  // namespace treadle::cpu
