#pragma once

#include <array>
#include <vector>

#include "backends/cpu/strided.hpp"
#include "backends/cpu/task.hpp"

namespace treadle::cpu {

/// A range of a kernel's elements, or of its folds.
struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

/// The part of a kernel's domain that is worked on at once, small enough for its values to stay in the first cache.
struct Tile {
  Range elements;
  Range folds;
  /// How `elements` are reduced, and whether to go on from the totals so far.
  ir::Fold fold;
  bool resume = false;
};

/// A fused step as a list of calls to precompiled loops, with registers that each hold one value for a whole tile.
class TileProgram {
 public:
  /// A kernel whose folds do not fit in a tile runs as two programs: one reduces into arrays of totals, and the other
  /// reads those.
  enum class Part : std::uint8_t { Whole, UpToTotals, FromTotals };

  /// The capacities are the most elements and folds of a tile; `row_length` is that of a spread.
  TileProgram(const ir::Graph& graph, const compiler::Step& step, Part part, int64_t element_capacity,
              int64_t fold_capacity, int64_t row_length);

  /// Of one thread.
  std::size_t scratch_bytes() const { return scratch_bytes_; }
  /// One thread's time for each element of the domain, or each fold for `FromTotals`.
  double nanoseconds_each() const { return nanoseconds_each_; }

  /// `totals` has an array for each reduction, in order. It is indexed by the tile's folds.
  void run(const Tile& tile, const Frame& frame, std::byte* scratch, std::byte* const* totals = nullptr) const;

 private:
  class Builder;

  struct Op {
    enum class Code : std::uint8_t {
      Point,   ///< at a scalar, or at the one element that a view repeats
      Walk,    ///< along a contiguous view
      Gather,  ///< a strided view
      Total,   ///< along an array of totals
      Map,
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
    /// Earlier ops, or the op count for the tile's position.
    std::array<int, 3> sources{};
    /// By `home`, an offset in the scratch memory, a node or an index of totals.
    int place = 0;
    /// By `code`, an index of gathers or of totals.
    int index = 0;
    const ir::Use* view = nullptr;
    MapLoop map = nullptr;
    ReduceLoop reduce = nullptr;
    CopyLoop copy = nullptr;
  };

  std::vector<Op> ops_;
  std::vector<StridedCopy> gathers_;
  int64_t row_length_;
  std::size_t scratch_bytes_ = 0;
  double nanoseconds_each_ = 0;
};

}  // namespace treadle::cpu
