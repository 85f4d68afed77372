#include "backends/cpu/dense/linear.hpp"

#include <vector>

#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/dense/grid.hpp"
#include "backends/cpu/dense/stages.hpp"
#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

/// The product is taken transposed: the weights are its `a`, which is read in place, and x is its `b`.
class LinearKernel final : public Bilinear {
 public:
  explicit LinearKernel(const Linear& linear)
      : linear_(linear),
        k_(linear.weights.length),
        // Reading the weights costs as much as a few more rows.
        threads_(threads_for(ceil_div(linear.n, kUnit) * ceil_div(linear.m, kUnit),
                             gemm_nanoseconds(1.0 * (linear.m + 4) * linear.n * k_))),
        grid_(1, linear.n, linear.m, threads_, kUnit),
        teams_(grid_.row_blocks() > 1 && linear.m > ThinProduct::kMostRows && !is_half(linear.dtype)
                   ? grid_.blocks() / grid_.row_blocks()
                   : 0) {
    for (Tickets& team : teams_) team.threads = static_cast<int>(grid_.row_blocks());
    own_.add(linear.m <= ThinProduct::kMostRows
                 ? 0
                 : gemm_scratch_bytes(linear.m, k_, sizeof(float), /*c_by_columns=*/true));
    if (!is_half(linear.dtype)) return;
    const int64_t rows = std::min(linear.m, kWidenedRows);
    x_at_ = own_.add(rows * k_ * sizeof(float));
    y_at_ = own_.add(rows * std::min(linear.n, kWidenedColumns) * sizeof(float));
  }

  std::size_t workspace_bytes() const override { return threads_ * own_.bytes(); }
  bool uses_finisher() const override { return true; }

  void run(const void* x, const void* weight, void* y, std::byte* workspace, const Extras& extras) const override {
    StoredRows weights = linear_.weights;
    weights.data = static_cast<const std::byte*>(weight);
    for (Tickets& team : teams_) team.drawn = team.done = 0;
    parallel_for(grid_.blocks(), static_cast<int>(grid_.blocks()), [&](int64_t block, int64_t /*last*/, int part) {
      const Span rows = grid_.columns_of(block);
      Tickets* team =
          teams_.empty() || is_thin(rows.size(), linear_.n, weights) ? nullptr : &teams_[block % teams_.size()];
      const Span columns = team ? Span{0, linear_.n} : grid_.rows_of(block);
      const int64_t x_offset = rows.first * linear_.x_stride;
      const int64_t y_offset = rows.first * linear_.n + columns.first;
      std::byte* own = workspace + part * own_.bytes();
      if (is_half(linear_.dtype)) {
        return multiply_halves(static_cast<const std::uint16_t*>(x) + x_offset, weights.from(columns.first),
                               static_cast<std::uint16_t*>(y) + y_offset, rows.size(), columns.size(), own);
      }
      multiply_floats({rows.size(), columns.size(), static_cast<const float*>(x) + x_offset, linear_.x_stride,
                       weights.from(columns.first), static_cast<float*>(y) + y_offset, linear_.n},
                      extras.finisher, own, team);
    });
  }

 private:
  static constexpr int64_t kUnit = Grid::kColumnUnit;
  static constexpr int64_t kWidenedRows = 192;
  static constexpr int64_t kWidenedColumns = 768;

  void multiply_floats(const ThinProduct& p, const Finisher* finisher, std::byte* scratch,
                       Tickets* team = nullptr) const {
    if (is_thin(p.m, p.n, p.weights)) {
      multiply(p);
      if (finisher) finisher->finish(p.c, p.m, p.n);
      return;
    }
    Gemm<float> gemm{p.n, p.m, k_, {}, {p.x, false, p.x_stride}, p.c, p.c_stride};
    gemm.finisher = finisher;
    gemm.c_by_columns = true;
    gemm.tickets = team;
    if (p.weights.encoding == Encoding::Float32) {
      gemm.a = {reinterpret_cast<const float*>(p.weights.data), true, p.weights.stride_bytes / int64_t{sizeof(float)}};
    } else {
      gemm.stored_a = &p.weights;
    }
    multiply(gemm, scratch);
  }

  void multiply_halves(const std::uint16_t* x, const StoredRows& weights, std::uint16_t* y, int64_t m, int64_t n,
                       std::byte* own) const {
    const MapLoop widen = cast_loop(DType::Float32, linear_.dtype);
    const MapLoop narrow = cast_loop(linear_.dtype, DType::Float32);
    auto* wide_x = part_at<float>(own, x_at_);
    auto* wide_y = part_at<float>(own, y_at_);
    for (int64_t row = 0; row < m; row += kWidenedRows) {
      const int64_t rows = std::min(kWidenedRows, m - row);
      for (int64_t i = 0; i < rows; ++i) widen(wide_x + i * k_, x + (row + i) * linear_.x_stride, nullptr, nullptr, k_);
      // Few rows have room for more columns, and their streams of weights stay long.
      const int64_t most = std::min(linear_.m, kWidenedRows) * std::min(linear_.n, kWidenedColumns) / rows;
      for (int64_t column = 0; column < n; column += most) {
        const int64_t columns = std::min(most, n - column);
        multiply_floats({rows, columns, wide_x, k_, weights.from(column), wide_y, columns}, nullptr, own);
        for (int64_t i = 0; i < rows; ++i)
          narrow(y + (row + i) * linear_.n + column, wide_y + i * columns, nullptr, nullptr, columns);
      }
    }
  }

  Linear linear_;
  int64_t k_;
  int threads_;
  Grid grid_;
  /// The threads that have the same rows of x share all the weights.
  mutable std::vector<Tickets> teams_;
  /// The memory of each thread, which starts with the product's scratch memory.
  WorkspaceLayout own_;
  std::size_t x_at_ = 0;
  std::size_t y_at_ = 0;
};

}  // namespace

BilinearPtr make_linear(const Linear& linear) { return std::make_unique<LinearKernel>(linear); }

}  // namespace treadle::cpu
