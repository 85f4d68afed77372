#include <numeric>
#include <optional>

#include "backends/cpu/fused/tile_program.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/geometry.hpp"

// How a fused step's domain is cut into tiles. The cuts that a reduction's order can depend on follow from its fold
// alone, never from what is fused with it or from the number of threads.

namespace treadle::cpu {
namespace {

using compiler::Instruction;
using Part = KernelPart;

constexpr int64_t kTile = 1024;
/// A piece of a long row. It is longer than a tile, because each ends with a reduction across the lanes.
constexpr int64_t kPiece = 2 * kTile;

int threads_for_work(int64_t tiles, int64_t count, const TileProgram& program) {
  return threads_for(tiles, static_cast<int64_t>(static_cast<double>(count) * program.nanoseconds_each()));
}

/// The longest tile that divides a row evenly, if there is one of a fair length.
std::optional<int64_t> even_part_of(int64_t row) {
  for (int64_t length = std::min(row, 2 * kTile); length >= kTile / 2; --length) {
    if (row % length == 0) return length;
  }
  return std::nullopt;
}

/// The elements of a tile that suit the step's strided loads: several rows of a transposed view; exactly one of a view
/// with long rows, which is then read where it lies; a part of a row that repeats one element, which is then a scalar;
/// or whole periods of a view that repeats.
int64_t preferred_tile(const ir::Graph& graph, const compiler::Step& step) {
  // Work on the rows' results waits for each step of its own, however few they are, so small rows go many at a time. A
  // larger one goes alone, since its results are then scalars and need no spreading.
  const bool has_small_rows =
      step.schedule == compiler::Schedule::ShortRows && compiler::domain(step, graph).length <= kTile / 2;
  const int64_t usual = has_small_rows ? 2 * kTile : kTile;
  int64_t tile = usual;
  int64_t constant_run = 0;
  for (const Instruction& load : step.instructions) {
    if (load.kind != Instruction::Kind::Load || load.per_fold) continue;
    const ir::Use& use = graph[load.node].operands[load.operand];
    if (use.is_whole()) continue;
    const Layout view = coalesce(use.layout);
    if (view.shape.size() < 2) continue;
    const int64_t row = view.shape.back();
    if (view.strides.back() > 4 && view.strides[view.shape.size() - 2] == 1) {
      return std::min(round_up(kTile, kTransposedRows * row), 64 * kTile);
    }
    const bool is_one_row = view.shape.size() == 2 && view.strides[0] == 0;
    if (view.strides.back() == 1 && !is_one_row && row >= kTile / 4 && row <= 2 * kTile) tile = row;
    if (view.strides.back() == 0 && row >= kTile / 2) constant_run = std::gcd(constant_run, row);
    const int64_t period = period_of(view);
    if (period <= usual && tile == usual) tile = usual / period * period;
  }
  return tile == usual ? even_part_of(constant_run).value_or(usual) : tile;
}

/// Every tile holds whole folds, so the step runs in one pass.
class WholeFoldsTask final : public Task {
 public:
  WholeFoldsTask(const ir::Graph& graph, const compiler::Step& step, const ir::Fold& domain)
      : domain_(domain),
        block_(domain.length * domain.inner),
        blocks_per_tile_(std::clamp<int64_t>(preferred_tile(graph, step) / block_, 1, domain.outer)),
        tiles_(ceil_div(domain.outer, blocks_per_tile_)),
        program_(graph, step,
                 {Part::Whole, blocks_per_tile_ * block_, blocks_per_tile_ * domain.inner, domain.length,
                  blocks_per_tile_ * block_, blocks_per_tile_ * block_}),
        threads_(threads_for_work(tiles_, domain.outer * block_, program_)) {}

  std::size_t workspace_bytes() const override { return threads_ * program_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    parallel_for(tiles_, threads_, [&](int64_t first, int64_t last, int part) {
      std::byte* scratch = frame.workspace + part * program_.scratch_bytes();
      for (int64_t tile = first; tile < last; ++tile) {
        const int64_t start = tile * blocks_per_tile_;
        const int64_t blocks = std::min(blocks_per_tile_, domain_.outer - start);
        program_.run({{start * block_, blocks * block_},
                      {start * domain_.inner, blocks * domain_.inner},
                      {blocks, domain_.length, domain_.inner},
                      /*resume=*/false,
                      /*follows=*/tile > first},
                     frame, scratch);
      }
    });
  }

 private:
  ir::Fold domain_;
  int64_t block_;
  int64_t blocks_per_tile_;
  int64_t tiles_;
  TileProgram program_;
  int threads_;
};

/// Long folds are reduced in chunks, then the chunks' totals are, and then the epilogue runs on the results.
class ChunkedFoldsTask final : public Task {
 public:
  ChunkedFoldsTask(const ir::Graph& graph, const compiler::Step& step, const ir::Fold& domain)
      : domain_(domain),
        folds_(domain.outer * domain.inner),
        chunk_length_(domain.inner == 1 ? kPiece : std::clamp<int64_t>(16 * kTile / domain.inner, 32, 128)),
        chunks_(ceil_div(domain.length, chunk_length_)),
        strips_(ceil_div(domain.inner, kTile)),
        body_(graph, step, {Part::UpToTotals, domain.inner == 1 ? kPiece : kTile, kTile, 1, fence(), alignment()}),
        epilogue_(graph, step, {Part::FromTotals, kTile, kTile}),
        body_threads_(threads_for_work(units(), folds_ * domain.length, body_)),
        epilogue_threads_(threads_for_work(ceil_div(folds_, kTile), folds_, epilogue_)) {
    workspace_bytes_ = std::max(body_threads_ * body_.scratch_bytes(), epilogue_threads_ * epilogue_.scratch_bytes());
    const auto reserve = [&](std::size_t bytes) {
      return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(bytes, 64));
    };
    for (const Instruction& instruction : step.instructions) {
      if (instruction.kind != Instruction::Kind::Reduce) continue;
      const std::size_t bytes = folds_ * itemsize(instruction.dtype);
      const std::size_t of_chunks = reserve(bytes * chunks_);
      reductions_.push_back({reduce_loop(graph[instruction.node].prim, instruction.dtype),
                             static_cast<int64_t>(itemsize(instruction.dtype)), of_chunks,
                             chunks_ == 1 ? of_chunks : reserve(bytes)});
    }
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Frame& frame) const override {
    SmallVector<std::byte*, 8> totals;
    for (const Reduction& reduction : reductions_) totals.push_back(frame.workspace + reduction.of_chunks);
    parallel_for(units(), body_threads_, [&](int64_t first, int64_t last, int part) {
      std::byte* scratch = frame.workspace + part * body_.scratch_bytes();
      if (domain_.inner == 1) return reduce_pieces(first, last, frame, scratch, totals.data());
      for (int64_t unit = first; unit < last; ++unit) reduce_chunk(unit, frame, scratch, totals.data());
    });

    for (std::size_t i = 0; i < reductions_.size() && chunks_ > 1; ++i) {
      std::byte* of_folds = frame.workspace + reductions_[i].of_folds;
      combine_chunks(reductions_[i], totals[i], of_folds);
      totals[i] = of_folds;
    }

    parallel_for(ceil_div(folds_, kTile), epilogue_threads_, [&](int64_t first, int64_t last, int part) {
      std::byte* scratch = frame.workspace + part * epilogue_.scratch_bytes();
      for (int64_t start = first * kTile; start < last * kTile; start += kTile) {
        epilogue_.run({{}, {start, std::min(kTile, folds_ - start)}, {}}, frame, scratch, totals.data());
      }
    });
  }

 private:
  struct Reduction {
    ReduceLoop loop;
    int64_t itemsize;
    /// Offsets in the workspace.
    std::size_t of_chunks;
    std::size_t of_folds;
  };

  /// A tile lies in one block of the fold, and in one row of it if the rows are wide.
  int64_t fence() const { return domain_.inner > kTile / 2 ? domain_.inner : domain_.length * domain_.inner; }

  /// Tiles of several whole rows all see the same of a view that repeats for each row.
  int64_t alignment() const { return domain_.inner > 1 && domain_.inner <= kTile / 2 ? domain_.inner : 0; }

  /// A unit of work is one chunk of a strip of columns.
  int64_t units() const { return domain_.outer * chunks_ * strips_; }

  void reduce_pieces(int64_t first, int64_t last, const Frame& frame, std::byte* scratch,
                     std::byte* const* totals) const {
    int64_t within_row = first % chunks_ * kPiece;
    int64_t element = first / chunks_ * domain_.length + within_row;
    for (int64_t piece = first; piece < last; ++piece) {
      const int64_t count = std::min(kPiece, domain_.length - within_row);
      body_.run({{element, count}, {piece, 1}, {1, count, 1}}, frame, scratch, totals);
      element += count;
      within_row = within_row + count == domain_.length ? 0 : within_row + count;
    }
  }

  void reduce_chunk(int64_t unit, const Frame& frame, std::byte* scratch, std::byte* const* totals) const {
    const auto [outer, length, inner] = domain_;
    const int64_t column = unit % strips_ * kTile;
    const int64_t width = std::min(kTile, inner - column);
    const int64_t chunk = unit / strips_;
    const int64_t first_row = chunk % chunks_ * chunk_length_;
    const int64_t last_row = std::min(first_row + chunk_length_, length);
    const int64_t rows_per_tile = strips_ == 1 ? kTile / inner : 1;
    for (int64_t row = first_row; row < last_row; row += rows_per_tile) {
      const int64_t rows = std::min(rows_per_tile, last_row - row);
      body_.run({{(chunk / chunks_ * length + row) * inner + column, rows * width},
                 {chunk * inner + column, width},
                 {1, rows, width},
                 /*resume=*/row > first_row,
                 /*follows=*/row > first_row},
                frame, scratch, totals);
    }
  }

  /// Pairwise, by folding the second half onto the first, so that rounding errors grow with the logarithm of the count.
  void combine_chunks(const Reduction& reduction, std::byte* of_chunks, std::byte* of_folds) const {
    constexpr int64_t kFewChunks = 16;
    const int64_t row_bytes = domain_.inner * reduction.itemsize;
    for (int64_t block = 0; block < domain_.outer; ++block, of_chunks += chunks_ * row_bytes, of_folds += row_bytes) {
      int64_t count = chunks_;
      while (count > kFewChunks) {
        const int64_t half = count / 2;
        count -= half;
        reduction.loop(of_chunks, of_chunks + count * row_bytes, {1, 1, half * domain_.inner}, /*resume=*/true);
      }
      reduction.loop(of_folds, of_chunks, {1, count, domain_.inner}, /*resume=*/false);
    }
  }

  ir::Fold domain_;
  int64_t folds_;
  int64_t chunk_length_;
  int64_t chunks_;
  int64_t strips_;
  TileProgram body_;
  TileProgram epilogue_;
  int body_threads_;
  int epilogue_threads_;
  std::vector<Reduction> reductions_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

TaskPtr make_fused_task(const ir::Graph& graph, const compiler::Step& step) {
  const ir::Fold domain = compiler::domain(step, graph);
  if (step.schedule == compiler::Schedule::ShortRows || domain.length * domain.inner <= kTile) {
    return std::make_unique<WholeFoldsTask>(graph, step, domain);
  }
  return std::make_unique<ChunkedFoldsTask>(graph, step, domain);
}

}  // namespace treadle::cpu
