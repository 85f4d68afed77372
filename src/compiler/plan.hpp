#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.hpp"

// A plan says which primitives run together and in what order. It holds no size, so batches that differ only in their
// sizes share one; sizes are looked up in the batch's graph, through the node ids here.

namespace treadle::compiler {

/// Rows up to this length are kept whole in a kernel, so that what is reduced from a row can be used on it again.
inline constexpr int64_t kShortRow = 4096;

/// One operation of a fused kernel. It yields a value for each element of the kernel's domain, or for each of its
/// outer * inner folds.
struct Instruction {
  enum class Kind : std::uint8_t {
    Load,     ///< reads the view `graph[node].operands[operand]` from memory, in row-major order
    Scalar,   ///< the scalar `graph[node].operands[operand]`
    Table,    ///< the whole of the array `graph[node].operands[operand]`, for a `Gather` of single elements
    Compute,  ///< the elementwise `graph[node].prim` of `sources`, or such a `Gather`
    Reduce,   ///< the reduction `graph[node].prim` of the per-element `sources[0]`; always per fold
    Spread,   ///< repeats the per-fold `sources[0]` along its row; only in `Schedule::ShortRows`
  };

  Kind kind = Kind::Compute;
  bool per_fold = false;
  /// The value is also written to the memory of `node`. That may be the memory of a whole `Load` of the same level
  /// and item size, which no later instruction uses.
  bool stored = false;
  DType dtype = DType::Float32;
  ir::NodeId node = ir::kNone;
  int operand = ir::kNone;
  /// Earlier instructions of the same step, then `kNone`.
  std::array<int, 3> sources{ir::kNone, ir::kNone, ir::kNone};

  bool reads_memory() const { return kind == Kind::Load || kind == Kind::Table; }
};

enum class Schedule : std::uint8_t {
  Call,       ///< one primitive that is never fused
  Map,        ///< elementwise; nothing is per fold
  ShortRows,  ///< inner = 1 and length <= kShortRow; the two levels mix freely, and there may be no reduction
  LongRows,   ///< inner = 1; nothing per element depends on anything per fold
  Columns,    ///< inner > 1; likewise
};

struct Step {
  Schedule schedule = Schedule::Call;
  /// The primitive of a `Call`; otherwise the node that gives the kernel its domain.
  ir::NodeId node = ir::kNone;
  /// The operand of `node` that is a spread row, if that is what gives the domain.
  int operand = ir::kNone;
  /// `fuse` gives a `Call` none. A back end may give it those of a `Map` over its result, as an epilogue.
  std::vector<Instruction> instructions;
};

struct Plan {
  std::vector<Step> steps;
};

/// The elements that a fused step visits. A `Map` has them all in `outer`.
ir::Fold domain(const Step& step, const ir::Graph& graph);

/// One line on a step, for TREADLE_DEBUG=2.
std::string summarise(const Step& step, const ir::Graph& graph);
/// Its instructions, a line each.
std::string disassemble(const Step& step, const ir::Graph& graph);

}  // namespace treadle::compiler
