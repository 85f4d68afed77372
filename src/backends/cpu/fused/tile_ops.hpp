#pragma once

#include <array>
#include <vector>

#include "backends/cpu/fused/chain.hpp"
#include "backends/cpu/strided.hpp"
#include "compiler/plan.hpp"

// What a `TileProgram` is made of, and the passes that make it.

namespace treadle::cpu {

/// Yields one value for a whole tile.
struct TileOp {
  enum class Code : std::uint8_t {
    Point,   ///< at a scalar, a table, or the one element that a view repeats
    Walk,    ///< along a contiguous view
    Gather,  ///< a strided view; uniform if no tile sees two of its elements
    Repeat,  ///< a `Gather` that is the same for every tile, as a bias is, and so is done for the first alone
    Total,   ///< along an array of totals
    Map,
    Member,  ///< a `Map` that the next `Chain` runs
    Chain,   ///< the last `Member`, at which they all run
    Reduce,
    Spread,
  };
  /// Where the result goes.
  enum class Home : std::uint8_t { None, Register, Memory, Totals };

  Code code = Code::Map;
  Home home = Home::None;
  bool per_fold = false;
  /// The value is one element that stands for all.
  bool uniform = false;
  std::uint8_t itemsize = 0;
  /// Earlier ops. Once registers are assigned, an unused source is the op count, and stands for the tile's position.
  std::array<int, 3> sources{};
  /// By `home`, an offset in the scratch memory, a node or an index of totals.
  int place = 0;
  /// By `code`, an index of gathers, totals or chains.
  int index = 0;
  /// Of a `Map` of float32 operands to float32. `ReduceSum` stands for a `ChainStep::Code::Condense` before that
  /// reduction.
  ir::Prim float_prim = ir::Prim::Input;
  const ir::Use* view = nullptr;
  MapLoop map = nullptr;
  ReduceLoop reduce = nullptr;
  CopyLoop copy = nullptr;

  bool condenses() const { return float_prim == ir::Prim::ReduceSum; }
};

struct Chain {
  int first_member = 0;
  std::vector<ChainStep> steps;
};

struct TileCode {
  std::vector<TileOp> ops;
  std::vector<StridedCopy> gathers;
  std::vector<Chain> chains;
  /// One thread's time for each element of the domain, or each fold for `FromTotals`.
  double nanoseconds_each = 0;
};

/// A kernel whose folds do not fit in a tile runs in two parts: one reduces into arrays of totals, and the other reads
/// those.
enum class KernelPart : std::uint8_t { Whole, UpToTotals, FromTotals };

/// How a kernel's domain is cut.
struct Tiling {
  KernelPart part = KernelPart::Whole;
  /// The most elements and folds of a tile.
  int64_t elements = 0;
  int64_t folds = 0;
  /// The elements of a spread row.
  int64_t row_length = 1;
  /// No tile crosses a multiple of this many elements; 0 if there is no such number.
  int64_t fence = 0;
  /// Where one tile may follow another, all start at multiples of this many elements; otherwise 0.
  int64_t alignment = 0;
};

/// Picks a loop for each instruction.
TileCode select_loops(const ir::Graph& graph, const compiler::Step& step, const Tiling& tiling);

/// The number of elements after which a view starts again; all of them if it never does.
int64_t period_of(const Layout& view);

/// Joins runs of float32 ops into chains.
void form_chains(TileCode& code);
bool can_chain(const TileOp& op);
/// The steps of all the ops from `first` on, each of which can be chained.
std::vector<ChainStep> chain_from(const std::vector<TileOp>& ops, int first);

/// Gives registers out so that few are alive at once. Returns the bytes of scratch memory, which starts with a pointer
/// to the value of each op.
std::size_t assign_registers(std::vector<TileOp>& ops, int64_t element_capacity, int64_t fold_capacity);

}  // namespace treadle::cpu
