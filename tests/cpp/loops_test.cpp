#include "backends/cpu/highway.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "backends/cpu/fused/chain.hpp"
#include "backends/cpu/loops.hpp"
#include "backends/cpu/sampling.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

using ir::Prim;
using Limits = std::numeric_limits<float>;

/// Runs a test on each instruction set that the processor has.
class Loops : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

/// Special values, then floats of every magnitude, then a dense sweep. The count leaves a tail.
std::vector<float> samples(unsigned seed) {
  std::vector<float> values{0.F,
                            -0.F,
                            Limits::infinity(),
                            -Limits::infinity(),
                            Limits::quiet_NaN(),
                            Limits::max(),
                            Limits::denorm_min(),
                            88.7F,
                            88.8F,
                            -103.9F,
                            -87.5F};
  std::mt19937 random(seed);
  for (int i = 0; i < 20000; ++i) values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random())));
  for (int i = 0; i < 20000; ++i) values.push_back(std::uniform_real_distribution<float>(-6, 6)(random));
  return values;
}

bool same(float a, float b) { return std::isnan(a) ? std::isnan(b) : std::bit_cast<int>(a) == std::bit_cast<int>(b); }

TEST_P(Loops, InlinedFunctionsAreAccurateEverywhere) {
  struct Case {
    Prim prim;
    double (*exact)(double);
    double tolerance;
  };
  const std::vector<float> x = samples(1);
  std::vector<float> y(x.size());
  for (const auto& [prim, exact, tolerance] :
       {Case{Prim::Exp, std::exp, 0x1p-23}, Case{Prim::Tanh, std::tanh, 0x1p-22}, Case{Prim::Erf, std::erf, 5e-7}}) {
    math_loop(prim, DType::Float32)(y.data(), x.data(), nullptr, nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double wanted = exact(x[i]);
      if (same(y[i], static_cast<float>(wanted))) continue;
      ASSERT_NEAR(y[i], wanted, tolerance * std::abs(wanted) + Limits::denorm_min())
          << to_string(prim) << " of " << x[i];
    }
  }
}

TEST_P(Loops, AChainGivesTheBitsOfTheSeparateLoops) {
  using Code = ChainStep::Code;
  const std::vector<float> a = samples(2);
  std::vector<float> b = samples(3);
  std::rotate(b.begin(), b.begin() + 1, b.end());
  std::vector<float> chained(a.size());
  std::vector<float> looped(a.size());
  const void* const addresses[] = {a.data(), b.data(), chained.data()};
  for (const auto& [code, prim] : std::initializer_list<std::pair<Code, Prim>>{{Code::Add, Prim::Add},
                                                                               {Code::Mul, Prim::Mul},
                                                                               {Code::Sub, Prim::Sub},
                                                                               {Code::Div, Prim::Div},
                                                                               {Code::Max, Prim::Max},
                                                                               {Code::Min, Prim::Min},
                                                                               {Code::Neg, Prim::Neg},
                                                                               {Code::Abs, Prim::Abs},
                                                                               {Code::Sqrt, Prim::Sqrt},
                                                                               {Code::Exp, Prim::Exp},
                                                                               {Code::Tanh, Prim::Tanh},
                                                                               {Code::Erf, Prim::Erf}}) {
    const ChainStep steps[] = {{.code = code, .operand = 1, .load = 0, .store = 2}};
    const int64_t done = run_chain(steps, addresses, std::ssize(a));
    ASSERT_GT(done, std::ssize(a) - 128);
    const MapLoop math = math_loop(prim, DType::Float32);
    (math ? math : arithmetic_loop(prim, DType::Float32, 0))(looped.data(), a.data(), b.data(), nullptr, done);
    for (int64_t i = 0; i < done; ++i)
      ASSERT_TRUE(same(chained[i], looped[i])) << to_string(prim) << " of " << a[i] << ", " << b[i];
  }
}

TEST_P(Loops, SamplesOfARampLieOnItAndFadeBeyondItsEdge) {
  constexpr int kSide = 8;
  constexpr int kCount = 37;
  std::vector<float> ramps(2 * kSide * kSide);
  std::iota(ramps.begin(), ramps.end(), 0.F);
  std::vector<float> rows(kCount);
  std::vector<float> columns(kCount);
  for (int i = 0; i < kCount; ++i) {
    rows[i] = static_cast<float>(i % 15) / 2;
    columns[i] = static_cast<float>(i) / 4;
  }
  std::vector<float> found(2 * kCount);
  sample({ramps.data(), 2, kSide, kSide}, rows.data(), columns.data(), kCount, found.data(), kCount);
  for (int i = 0; i < 2 * kCount; ++i) {
    const float x = columns[i % kCount];
    const float on_ramp = ramps[i / kCount * kSide * kSide] + rows[i % kCount] * kSide + std::min<float>(x, kSide - 1);
    EXPECT_EQ(found[i], on_ramp * std::clamp<float>(kSide - x, 0, 1)) << i;
  }
}

TEST_P(Loops, RowsOfEveryLengthAreReducedWhole) {
  for (int length = 1; length < 150; ++length) {
    std::vector<float> row(length, 1);
    float total = 0;
    reduce_loop(Prim::ReduceSum, DType::Float32)(&total, row.data(), {1, length, 1}, false);
    ASSERT_EQ(total, length);
    for (float& element : row) {
      for (const float extreme : {2.F, Limits::quiet_NaN()}) {
        element = extreme;
        reduce_loop(Prim::ReduceMax, DType::Float32)(&total, row.data(), {1, length, 1}, false);
        ASSERT_TRUE(same(total, extreme)) << length;
      }
      element = 1;
    }
  }
}

TEST_P(Loops, EverySixteenBitFloatSurvivesTheRoundTrip) {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> wide(bits.size());
  std::vector<std::uint16_t> back(bits.size());
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    cast_loop(DType::Float32, half)(wide.data(), bits.data(), nullptr, nullptr, std::ssize(bits));
    cast_loop(half, DType::Float32)(back.data(), wide.data(), nullptr, nullptr, std::ssize(bits));
    EXPECT_EQ(wide[half == DType::Float16 ? 0x3c00 : 0x3f80], 1);
    for (std::size_t i = 0; i < bits.size(); ++i) ASSERT_TRUE(back[i] == bits[i] || std::isnan(wide[i])) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(InstructionSets, Loops, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

}  // namespace
}  // namespace treadle::cpu
