#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

// A run of float32 primitives as one loop, which passes a few vectors from each to the next in the processor's
// registers. Memory, the divider and the other units then work at the same time, as in a loop fused by hand. The
// results are those of the separate loops, bit for bit.

namespace treadle::cpu {

/// Enough independent vectors to hide the latency of a step, and the cost of choosing it.
inline constexpr int kChainVectors = 8;

/// One step on the accumulator x. An operand y is an array, or in the `Scalar` codes one element.
struct ChainStep {
  static constexpr std::int32_t kNothing = -1;

  enum class Code : std::uint8_t {
    Add,
    AddScalar,
    Mul,
    MulScalar,
    Sub,
    SubScalar,
    SubFrom,
    SubFromScalar,
    Div,
    DivScalar,
    DivInto,
    DivIntoScalar,
    Max,
    MaxScalar,
    Min,
    MinScalar,
    Square,
    Neg,
    Abs,
    Sqrt,
    Exp,
    Tanh,
    Erf,
    /// Adds the vectors of x up, and stores that one vector: the operand gets an array `kChainVectors` times shorter.
    Condense,
  };

  Code code;
  /// Indices of addresses. Loading and storing are no steps of their own, because choosing a step costs more than they
  /// do.
  std::int32_t operand = 0;
  /// Before the step, x becomes this array, or this scalar.
  std::int32_t load = kNothing;
  bool loads_scalar = false;
  /// After the step, x goes to this array.
  std::int32_t store = kNothing;
};

/// Runs `steps` on as many of `count` elements as fill whole blocks, and returns how many that is.
std::int64_t run_chain(std::span<const ChainStep> steps, const void* const* addresses, std::int64_t count);

/// An array of a chain that runs on a block of a matrix, with the distances between its rows and its columns.
struct ChainOperand {
  float* data;
  std::int64_t row;
  std::int64_t column;
  /// For the loop's own use.
  std::int64_t step;
  /// It lives only from one step to a later one, and the loop finds room for it.
  bool is_temporary;
};

/// The chain that follows most convolutions, as one plain loop: (x - mean) * scale + shift + residual, between bounds.
/// Each is an index of the operands, or absent. The residual is an array, and the other five are scalars.
struct AffineChain {
  std::int32_t x = ChainStep::kNothing;
  std::array<std::int32_t, 6> terms{};
  std::int32_t result = ChainStep::kNothing;

  enum Term : std::uint8_t { kMean, kScale, kShift, kResidual, kLow, kHigh };

  static std::optional<AffineChain> of(std::span<const ChainStep> steps);
};

inline constexpr int kMostChainTemporaries = 6;

/// The scalars of `steps` are the operands that are constant along a row.
void run_chain_on_rows(std::span<const ChainStep> steps, std::span<ChainOperand> operands, std::int64_t rows,
                       std::int64_t columns);
void run_chain_on_rows(const AffineChain& chain, const ChainOperand* operands, std::int64_t rows, std::int64_t columns);

}  // namespace treadle::cpu
