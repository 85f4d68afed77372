#include <algorithm>
#include <limits>

#include "backends/cpu/fused/chain.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fused/epilogue_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/fused/chain-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWidth = kLanes<float>;

/// Vectors from `row` and `column` on, one `ChainOperand::step` apart. If `kIsPartial`, only `count` lanes exist.
template <int kVectors, bool kIsPartial>
struct Patch : Accumulator<kVectors> {
  using Accumulator<kVectors>::vectors;

  HWY_INLINE float* start_of(const ChainOperand& operand) const {
    return operand.data + row * operand.row + column * operand.column;
  }
  template <class Function>
  HWY_INLINE void with_array(int index, const Function& function) {
    const float* from = start_of(operands[index]);
    const int64_t step = operands[index].step;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i, from += step)
      vectors[i] = function(vectors[i], kIsPartial ? load_first(kFloats, from, count) : hn::LoadU(kFloats, from));
  }
  template <class Function>
  HWY_INLINE void with_scalar(int index, const Function& function) {
    const float* from = start_of(operands[index]);
    const int64_t step = operands[index].step;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i, from += step) vectors[i] = function(vectors[i], splat(*from));
  }
  HWY_INLINE void store(int index) const {
    float* to = start_of(operands[index]);
    const int64_t step = operands[index].step;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i, to += step)
      kIsPartial ? store_first(vectors[i], kFloats, to, count) : hn::StoreU(vectors[i], kFloats, to);
  }
  HWY_INLINE void condense(int /*index*/) const {}

  const ChainOperand* operands;
  int64_t row;
  int64_t column;
  int64_t count;
};

/// Runs the steps on the columns from `first` to `last`, `advance` at a time.
template <int kVectors, bool kIsPartial>
HWY_FLATTEN HWY_NOINLINE void sweep(std::span<const ChainStep> steps, const ChainOperand* operands, int64_t row,
                                    int64_t first, int64_t last, int64_t advance) {
  Patch<kVectors, kIsPartial> x{{}, operands, row, first, 0};
  for (; x.column < last; x.column += advance) {
    x.count = std::min(kWidth, last - x.column);
    run_steps_on(x, steps);
  }
}

template <bool kHasResidual, int kBounds>
void sweep_affine(const AffineChain& chain, const ChainOperand* operands, int64_t rows, int64_t columns) {
  using enum AffineChain::Term;
  // An absent term is one that changes no bit.
  static constexpr float kNeutral[] = {0, 1, -0.0F, 0, -std::numeric_limits<float>::infinity(), 0};
  ChainOperand terms[std::size(kNeutral)];
  for (std::size_t i = 0; i < std::size(terms); ++i) {
    const bool is_absent = chain.terms[i] == ChainStep::kNothing;
    terms[i] = is_absent ? ChainOperand{const_cast<float*>(kNeutral + i), 0, 0, 0, false} : operands[chain.terms[i]];
  }
  for (int64_t row = 0; row < rows; ++row) {
    const auto at = [row](const ChainOperand& operand) { return operand.data + row * operand.row; };
    const auto scalar = [&](int term) HWY_ATTR { return splat(*at(terms[term])); };
    const Floats mean = scalar(kMean);
    const Floats scale = scalar(kScale);
    const Floats shift = scalar(kShift);
    const Floats low = scalar(kLow);
    const Floats high = scalar(kHigh);
    const float* from = at(operands[chain.x]);
    const float* residual = at(terms[kResidual]);
    float* to = at(operands[chain.result]);
    const auto compute = [&](const auto& load) HWY_ATTR {
      Floats x = (load(from) - mean) * scale + shift;
      if constexpr (kHasResidual) x += load(residual);
      if constexpr (kBounds > 0) x = greater_of(x, low);
      if constexpr (kBounds > 1) x = lesser_of(x, high);
      return x;
    };
    fill_row(to, 0, columns, compute);
  }
}

}  // namespace

void run_affine_on_rows(const AffineChain& chain, const ChainOperand* operands, int64_t rows, int64_t columns) {
  static constexpr std::array kLoops{std::array{sweep_affine<false, 0>, sweep_affine<false, 1>, sweep_affine<false, 2>},
                                     std::array{sweep_affine<true, 0>, sweep_affine<true, 1>, sweep_affine<true, 2>}};
  const auto has = [&](AffineChain::Term term) { return chain.terms[term] != ChainStep::kNothing; };
  const int bounds = has(AffineChain::kHigh) ? 2 : has(AffineChain::kLow);
  kLoops[has(AffineChain::kResidual)][bounds](chain, operands, rows, columns);
}

void run_steps_on_rows(std::span<const ChainStep> steps, std::span<ChainOperand> operands, int64_t rows,
                       int64_t columns) {
  constexpr int64_t kRun = kChainVectors * kWidth;
  HWY_ALIGN float temporaries[kMostChainTemporaries * kRun];
  float* next = temporaries;
  const auto set_steps = [&](bool along_rows) {
    for (ChainOperand& operand : operands)
      operand.step = operand.is_temporary ? kWidth : along_rows ? operand.column * kWidth : operand.row;
  };
  for (ChainOperand& operand : operands) {
    if (operand.is_temporary) operand.data = std::exchange(next, next + kRun);
  }
  // Runs along a row are the kindest to the cache. What they leave is done several rows at a time.
  const int64_t in_runs = columns / kRun * kRun;
  if (in_runs > 0) {
    set_steps(/*along_rows=*/true);
    for (int64_t row = 0; row < rows; ++row) sweep<kChainVectors, false>(steps, operands.data(), row, 0, in_runs, kRun);
  }
  if (in_runs == columns) return;
  set_steps(/*along_rows=*/false);
  const int64_t whole = columns / kWidth * kWidth;
  int64_t row = 0;
  for (; row + kChainVectors <= rows; row += kChainVectors) {
    if (in_runs < whole) sweep<kChainVectors, false>(steps, operands.data(), row, in_runs, whole, kWidth);
    if (whole < columns) sweep<kChainVectors, true>(steps, operands.data(), row, whole, columns, kWidth);
  }
  for (; row < rows; ++row) sweep<1, true>(steps, operands.data(), row, in_runs, columns, kWidth);
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(run_affine_on_rows);
void run_chain_on_rows(const AffineChain& chain, const ChainOperand* operands, std::int64_t rows,
                       std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(run_affine_on_rows)(chain, operands, rows, columns);
}

HWY_EXPORT(run_steps_on_rows);
void run_chain_on_rows(std::span<const ChainStep> steps, std::span<ChainOperand> operands, std::int64_t rows,
                       std::int64_t columns) {
  HWY_DYNAMIC_DISPATCH(run_steps_on_rows)(steps, operands, rows, columns);
}

}  // namespace treadle::cpu
#endif
