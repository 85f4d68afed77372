// A product is computed in register tiles, in one of two forms. The usual one, of tiles-inl.hpp, reads `a` where it
// lies and `b` from a packed copy. Where both are contiguous along k and one is thin, the dot products of dots-inl.hpp
// are faster.

#include "backends/cpu/dense/gemm.hpp"

#include <algorithm>
#include <optional>

#include "backends/cpu/dense/blocking.hpp"
#include "backends/cpu/dense/stages.hpp"
#include "backends/cpu/highway.hpp"
#include "backends/cpu/loops.hpp"
#include "core/base.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/gemm_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/dense/dots-inl.hpp"
#include "backends/cpu/dense/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

/// A product whose `b` fits the scratch memory. It goes down `a` once, a strip of a few rows at a time.
template <class T>
class Block {
 public:
  /// The block's `a` starts at `first_column` of any stored rows.
  Block(const Gemm<T>& g, int64_t first_column, bool packs_b, T* scratch)
      : g_(g),
        first_column_(first_column),
        loose_(loose_columns(g)),
        width_(g.n - loose_),
        whole_(width_ / kPanel<T> * kPanel<T>),
        // Long steps along k would miss the cache again for every panel.
        packs_a_(!g.a.by_rows && g.a.stride * sizeof(T) > 256 && whole_ > 2 * kPanel<T> && g.m >= kPackedTileRows),
        own_a_(scratch),
        loose_b_(own_a_ + room_for_a(g.k)),
        packed_b_(loose_b_ + room_for_loose_columns(g.k)),
        staged_c_(packed_b_ + round_up(width_, kPanel<T>) * g.k) {
    prepare_b(packs_b);
    strip_.a_step = g.a.by_rows ? 1 : packs_a_ ? kPackedTileRows : g.a.stride;
    strip_.depth = g.k;
    strip_.next_b = packs_b ? kPanel<T> * g.k : kPanel<T>;
    strip_.next_c = kPanel<T>;
    (g.in_order ? strip_.resumes : strip_.accumulate) = g.accumulate;
    // A small product fetches the operands of the next one, and a large one its own next rows.
    fetches_rows_ = !g.next_a && !g.stored_a && !g.a.starts && g.m * g.k * sizeof(T) > 32768;
    if (g.next_a) {
      const int64_t tiles = ceil_div<int64_t>(g.m, kTileRows) * ceil_div(width_, kPanel<T>);
      prefetchers_[0].aim(Matrix<T>{g.next_a, g.a.by_rows, g.a.stride}, g.m, g.k, tiles);
      prefetchers_[1].aim(Matrix<T>{g.next_b, g.b.by_rows, g.b.stride}, g.k, g.n, tiles);
    }
    if (g.next_a || (fetches_rows_ && packs_a_)) strip_.prefetchers = prefetchers_;
  }

  void run() {
    run_rows({0, g_.m}, [&] { return g_.m; });
  }

  /// Runs the stages that this thread draws, as long as they are of this block.
  void run(Stages& stages) {
    stages.wait_for_earlier_blocks();
    for (const int64_t block = stages.block(); stages.block() == block; stages.count_done()) {
      const auto draw = [&] {
        stages.draw();
        return stages.block() == block ? stages.rows().first : g_.m;
      };
      g_.c_by_columns ? run_transposed(stages.rows(), draw) : run_rows(stages.rows(), draw);
    }
  }

 private:
  // These two call `following()` before their last strip, which fetches the rows from the one that it gives.

  template <class Following>
  void run_rows(Span span, const Following& following) {
    const bool has_residual = !g_.next_a && g_.finisher && g_.finisher->residual_at(g_.c);
    for (int64_t i = span.first, finished = i; i < span.last;) {
      if (has_residual) fetch_residual(g_.c + i * g_.c_stride);
      const int64_t rows = next_piece(span.last - i, kTileRows);
      run_strip(i, rows, i + rows < span.last ? i + rows : following(), g_.c + i * g_.c_stride, g_.c_stride);
      i += rows;
      const int64_t ready = i == span.last ? i : i / Finisher::kRows * Finisher::kRows;
      if (!g_.finisher || ready == finished) continue;
      g_.finisher->finish(g_.c + finished * g_.c_stride, ready - finished, g_.n);
      finished = ready;
    }
  }

  template <class Following>
  void run_transposed(Span span, const Following& following) {
    const CopyLoop copy = copy_loop(sizeof(T));
    const int64_t stride = round_up(g_.n, kLanes<T>);
    T* const corner = g_.c + span.first;
    if (g_.accumulate) copy(staged_c_, {stride, 1}, corner, {1, g_.c_stride}, span.size(), g_.n);
    for (int64_t i = span.first, rows = 0; i < span.last; i += rows) {
      rows = next_piece(span.last - i, kTileRows);
      run_strip(i, rows, i + rows < span.last ? i + rows : following(), staged_c_ + (i - span.first) * stride, stride);
    }
    copy(corner, {g_.c_stride, 1}, staged_c_, {1, stride}, g_.n, span.size());
    if (g_.finisher) g_.finisher->finish(corner, g_.n, span.size());
  }

  /// A few columns beyond the last whole vector are cheaper as dot products than in a vector of their own.
  static int64_t loose_columns(const Gemm<T>& g) {
    const int64_t rest = g.in_order ? 0 : g.n % kLanes<T>;
    return g.a.by_rows && g.k >= kShortestLooseColumn && g.n > rest && rest <= kLanes<T> / 4 ? rest : 0;
  }

  void prepare_b(bool packs_b) {
    panels_ = packs_b ? Matrix<T>{packed_b_, true, kPanel<T>} : g_.b;
    edge_ = {packs_b ? packed_b_ + whole_ * g_.k : packed_b_, true, kPanel<T>};
    if (packs_b) {
      pack_panels(g_.b, g_.k, width_, packed_b_);
    } else if (width_ % kLanes<T> == 0 && !g_.b.starts) {
      edge_ = g_.b.from(0, whole_);
    } else if (whole_ < width_) {
      pack_panels(g_.b.from(0, whole_), g_.k, width_ - whole_, packed_b_);
    }
    for (int64_t j = 0; j < loose_; ++j) {
      T* column = loose_b_ + j * g_.k;
      for (int64_t p = 0; p < g_.k; ++p) column[p] = g_.b.by_rows ? g_.b.line(p)[width_ + j] : g_.b.line(width_ + j)[p];
    }
  }

  /// Fetches what the finisher will read beside the strip that starts at `corner`.
  void fetch_residual(const T* corner) {
    const Matrix<T> residual{static_cast<const T*>(g_.finisher->residual_at(corner)), true, g_.c_stride};
    prefetchers_[1].aim(residual, kTileRows, g_.n, ceil_div(width_, kPanel<T>));
    strip_.prefetchers = prefetchers_;
  }

  /// The strip's rows of an `a` that is stored by rows.
  Matrix<T> rows_from(int64_t first, int64_t rows) const {
    if constexpr (std::is_same_v<T, float>) {
      if (g_.stored_a) {
        const int64_t stride = widened_stride(g_.k);
        widen(g_.stored_a->from(first), rows, first_column_, g_.k, own_a_, stride);
        return {own_a_, true, stride};
      }
    }
    return g_.a.from(first, 0);
  }

  /// Where the strip's first column is, of an `a` that is stored by columns.
  const T* columns_from(int64_t first) {
    if (!packs_a_) return g_.a.data + first;
    const int64_t tile = strips_done_++ % kPackedTiles;
    if (tile == 0) {
      pack_tiles(g_, first, own_a_, packed_tiles_);
      const int64_t next = std::min(g_.m, first + kPackedTiles * kTileRows);
      if (fetches_rows_) {
        prefetchers_[0].aim(g_.a.from(next, 0), std::min(g_.m - next, kPackedTiles * kTileRows), g_.k,
                            kPackedTiles * ceil_div(width_, kPanel<T>));
      }
    }
    return packed_tiles_[tile];
  }

  Ahead rows_ahead(int64_t next) const {
    constexpr int64_t kLine = 64;
    constexpr auto kItem = static_cast<int64_t>(sizeof(T));
    if (next == g_.m || !g_.a.by_rows) return {};
    if (g_.stored_a) {
      const StoredRows rows = g_.stored_a->from(next);
      return {rows.data + rows.bytes_of(first_column_), rows.stride_bytes, kLine, rows.bytes_of(g_.k) / kLine + 1};
    }
    return {g_.a.line(next), g_.a.stride * kItem, kLine, ceil_div(g_.k * kItem, kLine)};
  }

  HWY_INLINE void run_strip(int64_t first, int64_t rows, int64_t next, T* c, int64_t c_stride) {
    const Matrix<T> a = g_.a.by_rows ? rows_from(first, rows) : Matrix<T>{columns_from(first), true, 1};
    for (int64_t r = 0; r < rows; ++r) strip_.a[r] = a.line(r);
    if (fetches_rows_ || g_.stored_a) strip_.ahead = rows_ahead(next);
    strip_.c = c;
    strip_.c_stride = c_stride;
    if (whole_ > 0) {
      strip_.b = panels_;
      strip_.tiles = whole_ / kPanel<T>;
      multiply_strip(strip_, rows, kTileVectors);
      strip_.ahead = {};
    }
    if (whole_ < width_) {
      strip_.b = edge_;
      strip_.tiles = 1;
      strip_.c += whole_;
      multiply_edge(strip_, rows, g_.c_by_columns && loose_ == 0 ? c_stride - whole_ : width_ - whole_);
    }
    if (loose_ > 0)
      multiply_by_dots<T>({rows, loose_, g_.k, a, {loose_b_, false, g_.k}, c + width_, c_stride, g_.accumulate});
  }

  const Gemm<T>& g_;
  int64_t first_column_;
  /// The columns for dot products; the others; and those of them in whole panels.
  int64_t loose_;
  int64_t width_;
  int64_t whole_;
  bool packs_a_;
  bool fetches_rows_ = false;
  T* own_a_;
  T* loose_b_;
  T* packed_b_;
  T* staged_c_;
  Matrix<T> panels_;
  Matrix<T> edge_;
  Strip<T> strip_{};
  Prefetcher prefetchers_[2];
  const T* packed_tiles_[kPackedTiles]{};
  int64_t strips_done_ = 0;
};

/// A product with a `b` that is packed already. Its tiles are short, so they run down the rows without a break.
template <class T>
void multiply_down(const Gemm<T>& g) {
  const int64_t row_step = g.a.by_rows ? g.a.stride : 1;
  const auto* ahead = reinterpret_cast<const char*>(g.next_b);
  int64_t lines_left = ahead ? g.k * g.n * sizeof(T) / 64 : 0;
  Strip<T> strip{};
  strip.a_step = g.a.by_rows ? 1 : g.a.stride;
  strip.depth = g.k;
  strip.c_stride = g.c_stride;
  strip.accumulate = g.accumulate;
  strip.prefetchers = g.prefetchers;
  for (int64_t i = 0, rows = 0; i < g.m; i += rows * strip.tiles) {
    rows = next_piece(g.m - i, kTileRows);
    // A last tile of a few rows would be slow, so it shares those of the one before.
    strip.tiles = rows < kTileRows ? 1 : std::max<int64_t>((g.m - i) / rows - ((g.m - i) % rows != 0), 1);
    strip.next_a = rows * row_step;
    strip.next_c = rows * g.c_stride;
    for (int64_t r = 0; r < rows; ++r) strip.a[r] = g.a.data + (i + r) * row_step;
    for (int64_t j = 0; j < g.n; j += kPanel<T>) {
      const int64_t steps = std::min(lines_left / rows, strip.tiles * ceil_div<int64_t>(g.k * sizeof(T), 64));
      strip.ahead = {ahead, 64, rows * 64, steps};
      ahead += steps * rows * 64;
      lines_left -= steps * rows;
      strip.b = g.b.from(0, j);
      strip.c = g.c + i * g.c_stride + j;
      multiply_strip(strip, rows, std::min(kPanel<T>, g.n - j) / kLanes<T>);
    }
  }
}

template <class T>
void multiply_by_broadcasts(const Gemm<T>& g, T* scratch) {
  // Packing pays only if enough tiles read the copy. In place, a large `b` is read a few long rows at a time.
  const bool packs_b = !g.b.by_rows || g.m > 3 * kTileRows;
  const bool streams = !packs_b && !g.b.starts && g.n * sizeof(T) > 1024 && g.k > 32 && !g.c_by_columns;
  const BlockSize size = streams ? BlockSize{g.m <= 2 ? 8 : 16, kStreamedPanels * kPanel<T>}
                                 : choose_block(g.m, g.n, g.k, g.a.by_rows, kPanel<T>, sizeof(T));
  // Only a product that is one small block keeps its hints, since the next one's operands must fit the cache too.
  const bool keeps_hints = g.m <= 256 && g.k <= std::min<int64_t>(size.depth, 256) && g.n <= size.width;
  Gemm<T> part = g;
  if (!keeps_hints) part.next_a = part.next_b = nullptr;
  Tickets alone;
  std::optional<Stages> stages;
  if (g.c_by_columns || g.tickets) stages.emplace(g.m, g.tickets ? *g.tickets : alone);
  for (int64_t j = 0, block = 0; j < g.n; j += size.width) {
    part.n = std::min(size.width, g.n - j);
    part.c = g.c + (g.c_by_columns ? j * g.c_stride : j);
    for (int64_t p = 0; p < g.k; p += size.depth, ++block) {
      part.k = std::min(size.depth, g.k - p);
      if (!g.stored_a) part.a = g.a.from(0, p);
      part.b = g.b.from(p, j);
      part.accumulate = g.accumulate || p > 0;
      part.finisher = p + part.k == g.k ? g.finisher : nullptr;
      if (!stages) {
        Block<T>(part, p, packs_b, scratch).run();
      } else if (stages->block() == block) {
        Block<T>(part, p, packs_b, scratch).run(*stages);
      }
    }
  }
}

template <class T>
void multiply_any(const Gemm<T>& g, std::byte* scratch) {
  if (g.c_by_columns || g.stored_a || g.in_order || g.tickets || !prefers_dots(g))
    return multiply_by_broadcasts(g, reinterpret_cast<T*>(scratch));
  multiply_by_dots(g);
  if (g.finisher) g.finisher->finish(g.c, g.m, g.n);
}

}  // namespace

void multiply_float(const Gemm<float>& gemm, std::byte* scratch) { multiply_any(gemm, scratch); }
void multiply_float_panel(const Gemm<float>& gemm) { multiply_down(gemm); }
void multiply_double(const Gemm<double>& gemm, std::byte* scratch) { multiply_any(gemm, scratch); }

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(multiply_float);
HWY_EXPORT(multiply_double);
HWY_EXPORT(multiply_float_panel);

void multiply(const Gemm<float>& gemm, std::byte* scratch) { HWY_DYNAMIC_DISPATCH(multiply_float)(gemm, scratch); }
void multiply(const Gemm<double>& gemm, std::byte* scratch) { HWY_DYNAMIC_DISPATCH(multiply_double)(gemm, scratch); }
void multiply_by_panel(const Gemm<float>& gemm) { HWY_DYNAMIC_DISPATCH(multiply_float_panel)(gemm); }

}  // namespace treadle::cpu
#endif
