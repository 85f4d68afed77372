#include <cmath>
#include <limits>
#include <type_traits>

#include "backends/cpu/dense/pooling.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/pooling_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;

/// Calls `visit(output, input, count, step)` for runs of neighbouring outputs and the inputs, `step` apart, that one
/// tap gives them. Each output meets its taps in row-major order. Common steps are constants, so that runs are
/// vectorised.
template <class Visitor>
HWY_INLINE void for_each_run(const Axis rows, const Axis columns, const Visitor& visit) {
  const int64_t first_tap = columns.taps_inside(columns.output - 1).first;
  const int64_t last_tap = columns.taps_inside(0).last;
  for (int64_t i = rows.taps_inside(rows.output - 1).first, last = rows.taps_inside(0).last; i < last; ++i) {
    const Span ys = rows.outputs_inside(i);
    for (int64_t j = first_tap; j < last_tap && ys.size() > 0; ++j) {
      const Span xs = columns.outputs_inside(j);
      for (int64_t y = ys.first; y < ys.last && xs.size() > 0; ++y) {
        const int64_t output = y * columns.output + xs.first;
        const int64_t input = rows.position(y, i) * columns.input + columns.position(xs.first, j);
        switch (columns.stride) {
          case 1: visit(output, input, xs.size(), std::integral_constant<int64_t, 1>()); break;
          case 2: visit(output, input, xs.size(), std::integral_constant<int64_t, 2>()); break;
          default: visit(output, input, xs.size(), columns.stride);
        }
      }
    }
  }
}

/// The lanes where `value` replaces `best`: the first maximum stays, but the last NaN wins.
template <class V>
HWY_INLINE auto beats(V value, V best) {
  return hn::Or(value > best, hn::IsNaN(value));
}

template <class T, class Step>
HWY_INLINE void keep_larger(const T* plane, int64_t plane_size, int64_t input, int64_t count, Step step, T* maxima,
                            int32_t* positions) {
  int64_t done = 0;
  if constexpr (std::is_same_v<T, float> && !std::is_integral_v<Step>) {
    // A step of 2 reads whole pairs, and the last one may not be there.
    done = input + count * step <= plane_size ? count : count - 1;
    with_vector_within<float>(done, [&](auto d) HWY_ATTR {
      constexpr int64_t kWidth = kLanesOf<decltype(d)>;
      const hn::RebindToSigned<decltype(d)> di;
      const auto steps = hn::Iota(di, 0) * hn::Set(di, Step::value);
      for (int64_t next = 0; next < done; next += kWidth) {
        const int64_t x = std::min(next, done - kWidth);
        auto value = hn::LoadU(d, plane + input + x * step);
        if constexpr (Step::value == 2) {
          auto skipped = value;
          hn::LoadInterleaved2(d, plane + input + x * step, value, skipped);
        }
        const auto best = hn::LoadU(d, maxima + x);
        const auto position = hn::LoadU(di, positions + x);
        const auto wins = hn::Or(beats(value, best), hn::RebindMask(d, position < hn::Zero(di)));
        const auto here = steps + hn::Set(di, static_cast<int32_t>(input + x * step));
        hn::StoreU(hn::IfThenElse(wins, value, best), d, maxima + x);
        hn::StoreU(hn::IfThenElse(hn::RebindMask(di, wins), here, position), di, positions + x);
      }
    });
  }
  for (int64_t x = done; x < count; ++x) {
    const T value = plane[input + x * step];
    const bool wins = (value > maxima[x]) | std::isnan(value) | (positions[x] < 0);
    maxima[x] = wins ? value : maxima[x];
    positions[x] = wins ? static_cast<int32_t>(input + x * step) : positions[x];
  }
}

template <class T>
void pool_plane(const Pooling& p, int64_t index) {
  const int64_t inputs = p.rows.input * p.columns.input;
  const int64_t outputs = p.rows.output * p.columns.output;
  const bool is_forward = p.prim == ir::Prim::MaxPool || p.prim == ir::Prim::SumPool;
  const T* source = static_cast<const T*>(p.source) + index * (is_forward ? inputs : outputs);
  T* target = static_cast<T*>(p.target) + index * (is_forward ? outputs : inputs);
  if (p.prim == ir::Prim::MaxPool) {
    int32_t* positions = p.positions + index * outputs;
    std::fill_n(target, outputs, -std::numeric_limits<T>::infinity());
    std::fill_n(positions, outputs, -1);
    for_each_run(p.rows, p.columns, [=](int64_t output, int64_t input, int64_t count, auto step) HWY_ATTR {
      keep_larger(source, inputs, input, count, step, target + output, positions + output);
    });
    return;
  }
  std::fill_n(target, is_forward ? outputs : inputs, T{0});
  if (p.prim == ir::Prim::MaxPoolGrad) {
    const int32_t* chosen = p.chosen + index * outputs;
    for (int64_t i = 0; i < outputs; ++i) {
      if (chosen[i] >= 0) target[chosen[i]] += source[i];
    }
  } else if (p.prim == ir::Prim::SumPool) {
    for_each_run(p.rows, p.columns, [=](int64_t output, int64_t input, int64_t count, auto step) HWY_ATTR {
      for (int64_t x = 0; x < count; ++x) target[output + x] += source[input + x * step];
    });
  } else {
    for_each_run(p.rows, p.columns, [=](int64_t output, int64_t input, int64_t count, auto step) HWY_ATTR {
      for (int64_t x = 0; x < count; ++x) target[input + x * step] += source[output + x];
    });
  }
}

/// Whether the windows are pairs that lie side by side, all within the input.
bool halves(const Axis& axis) {
  return axis.taps == 2 && axis.stride == 2 && axis.dilation == 1 && axis.padding == 0 && axis.output == axis.input / 2;
}

/// Calls `visit(d, input, output, corners)` for vectors of 2x2 windows. `input` and `output` are the offsets of the
/// first of them, and `corners` holds the positions of their first elements in the plane.
template <class Visitor>
HWY_INLINE void for_each_2x2(const Axis rows, const Axis columns, Span planes, const Visitor& visit) {
  with_vector_within<float>(columns.output, [&](auto d) HWY_ATTR {
    constexpr int64_t kWidth = kLanesOf<decltype(d)>;
    const hn::RebindToSigned<decltype(d)> di;
    const auto evens = hn::Iota(di, 0) + hn::Iota(di, 0);
    for (int64_t plane = planes.first; plane < planes.last; ++plane) {
      for (int64_t y = 0; y < rows.output; ++y) {
        for (int64_t next = 0; next < columns.output; next += kWidth) {
          const int64_t x = std::min(next, columns.output - kWidth);
          const int64_t corner = 2 * (y * columns.input + x);
          visit(d, plane * rows.input * columns.input + corner, (plane * rows.output + y) * columns.output + x,
                evens + hn::Set(di, static_cast<int32_t>(corner)));
        }
      }
    }
  });
}

void max_pool_2x2(const Pooling& p, Span planes) {
  const auto* source = static_cast<const float*>(p.source);
  auto* maxima = static_cast<float*>(p.target);
  int32_t* positions = p.positions;
  const auto width = static_cast<int32_t>(p.columns.input);
  for_each_2x2(p.rows, p.columns, planes, [=](auto d, int64_t input, int64_t output, auto corners) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    hn::Vec<decltype(d)> values[4];
    hn::LoadInterleaved2(d, source + input, values[0], values[1]);
    hn::LoadInterleaved2(d, source + input + width, values[2], values[3]);
    auto best = values[0];
    auto offset = hn::Zero(di);
    for (int tap = 1; tap < 4; ++tap) {
      const auto wins = beats(values[tap], best);
      best = hn::IfThenElse(wins, values[tap], best);
      offset = hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, tap / 2 * width + tap % 2), offset);
    }
    hn::StoreU(best, d, maxima + output);
    hn::StoreU(corners + offset, di, positions + output);
  });
}

void sum_pool_2x2(const Pooling& p, Span planes) {
  const auto* source = static_cast<const float*>(p.source);
  auto* sums = static_cast<float*>(p.target);
  const int64_t width = p.columns.input;
  for_each_2x2(p.rows, p.columns, planes, [=](auto d, int64_t input, int64_t output, auto /*corners*/) HWY_ATTR {
    hn::Vec<decltype(d)> values[4];
    hn::LoadInterleaved2(d, source + input, values[0], values[1]);
    hn::LoadInterleaved2(d, source + input + width, values[2], values[3]);
    hn::StoreU(hn::Zero(d) + values[0] + values[1] + values[2] + values[3], d, sums + output);
  });
}

/// An odd last row or column is in no window, and so has no gradient.
void clear_if_odd(const Pooling& p, Span planes) {
  if (p.rows.input % 2 == 0 && p.columns.input % 2 == 0) return;
  const int64_t size = p.rows.input * p.columns.input;
  std::fill_n(static_cast<float*>(p.target) + planes.first * size, planes.size() * size, 0.0F);
}

void sum_pool_2x2_gradient(const Pooling& p, Span planes) {
  const auto* gradient = static_cast<const float*>(p.source);
  auto* target = static_cast<float*>(p.target);
  const int64_t width = p.columns.input;
  clear_if_odd(p, planes);
  for_each_2x2(p.rows, p.columns, planes, [=](auto d, int64_t input, int64_t output, auto /*corners*/) HWY_ATTR {
    const auto values = hn::LoadU(d, gradient + output);
    hn::StoreInterleaved2(values, values, d, target + input);
    hn::StoreInterleaved2(values, values, d, target + input + width);
  });
}

void max_pool_2x2_gradient(const Pooling& p, Span planes) {
  const auto* gradient = static_cast<const float*>(p.source);
  auto* target = static_cast<float*>(p.target);
  const int32_t* chosen = p.chosen;
  const auto width = static_cast<int32_t>(p.columns.input);
  clear_if_odd(p, planes);
  for_each_2x2(p.rows, p.columns, planes, [=](auto d, int64_t input, int64_t output, auto corners) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto values = hn::LoadU(d, gradient + output);
    const auto offset = hn::LoadU(di, chosen + output) - corners;
    for (const int32_t row : {0, width}) {
      const auto left = hn::IfThenElseZero(hn::RebindMask(d, offset == hn::Set(di, row)), values);
      const auto right = hn::IfThenElseZero(hn::RebindMask(d, offset == hn::Set(di, row + 1)), values);
      hn::StoreInterleaved2(left, right, d, target + input + row);
    }
  });
}

}  // namespace

void pool_planes(const Pooling& p, Span planes) {
  if (!p.is_double && halves(p.rows) && halves(p.columns)) {
    if (p.prim == ir::Prim::MaxPool) return max_pool_2x2(p, planes);
    if (p.prim == ir::Prim::MaxPoolGrad) return max_pool_2x2_gradient(p, planes);
    return p.prim == ir::Prim::SumPool ? sum_pool_2x2(p, planes) : sum_pool_2x2_gradient(p, planes);
  }
  for (int64_t plane = planes.first; plane < planes.last; ++plane) {
    p.is_double ? pool_plane<double>(p, plane) : pool_plane<float>(p, plane);
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(pool_planes);

void pool(const Pooling& pooling, Span planes) { HWY_DYNAMIC_DISPATCH(pool_planes)(pooling, planes); }

}  // namespace treadle::cpu
#endif
