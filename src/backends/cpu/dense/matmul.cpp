#include <algorithm>
#include <optional>
#include <type_traits>

#include "backends/cpu/dense/bilinear.hpp"
#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/dense/grid.hpp"
#include "backends/cpu/dense/linear.hpp"
#include "backends/cpu/dense/onednn.hpp"
#include "backends/cpu/dense/stages.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/base.hpp"
#include "core/element.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

/// The last two dimensions of `layout`, at no address yet. A vector is one line wherever its elements are adjacent.
template <class T>
Matrix<T> matrix_of(const Layout& layout) {
  const std::size_t row = layout.shape.size() - 2;
  const std::size_t column = row + 1;
  const bool by_rows =
      layout.shape[column] == 1 ? layout.shape[row] > 1 && layout.strides[row] != 1 : layout.strides[column] == 1;
  return {nullptr, by_rows, layout.strides[by_rows ? row : column]};
}

/// For integers, which wrap and so are multiplied as unsigned ones, and for matrices too small to fill a tile.
template <class T>
void multiply_plainly(const Gemm<T>& g) {
  using Number = Wrapping<T>;
  const int64_t a_step = g.a.by_rows ? 1 : g.a.stride;
  const int64_t b_step = g.b.by_rows ? g.b.stride : 1;
  const int64_t b_column_step = g.b.by_rows ? 1 : g.b.stride;
  for (int64_t i = 0; i < g.m; ++i) {
    const auto* a = reinterpret_cast<const Number*>(g.a.from(i, 0).data);
    const auto* b = reinterpret_cast<const Number*>(g.b.data);
    auto* c = reinterpret_cast<Number*>(g.c + i * g.c_stride);
    if (g.b.by_rows && g.n >= 16) {
      std::fill_n(c, g.n, 0);
      for (int64_t p = 0; p < g.k; ++p) {
        const Number left = a[p * a_step];
#pragma omp simd
        for (int64_t j = 0; j < g.n; ++j) c[j] += left * b[p * b_step + j];
      }
      continue;
    }
    for (int64_t j = 0; j < g.n; ++j, b += b_column_step) {
      Number sum = 0;
      for (int64_t p = 0; p < g.k; ++p) sum += a[p * a_step] * b[p * b_step];
      c[j] = sum;
    }
  }
}

/// Divides each product into a grid of blocks, and the blocks of the whole batch among the threads.
template <class T>
class BlockedMatmul final : public Bilinear {
 public:
  explicit BlockedMatmul(const ir::Node& node)
      : a_(node.operands[0].layout), b_(node.operands[1].layout), batch_rank_(a_.shape.size() - 2) {
    batch_ = numel(a_.shape, 0, batch_rank_);
    whole_ = {a_.shape[batch_rank_], b_.shape.back(), a_.shape.back(), matrix_of<T>(a_), matrix_of<T>(b_)};
    // A column result has the memory of a row, which fills the vectors.
    is_swapped_ = whole_.n == 1 && !whole_.a.by_rows;
    if (is_swapped_) {
      whole_ = {1, whole_.m, whole_.k, whole_.b.transposed(), whole_.a.transposed()};
      std::swap(a_, b_);
    }
    whole_.c_stride = whole_.n;

    // A thin product is bound by reading its operands, and so costs as much as one with a few more rows.
    const double work = 1.0 * batch_ * (whole_.m + 4) * (whole_.n + 4) * whole_.k;
    threads_ = threads_for(batch_ * whole_.m * ceil_div(whole_.n, Grid::kColumnUnit),
                           gemm_nanoseconds(work * (std::is_integral_v<T> ? 20 : 1)) + 20 * batch_);
    grid_ = Grid(batch_, whole_.m, whole_.n, threads_);
    scratch_bytes_ = gemm_scratch_bytes(whole_.n, whole_.k, sizeof(T));
    // Rows that no thread's cache would keep may as well go to whichever is free.
    const double bytes_each = 1.0 * whole_.m * (whole_.n + whole_.k) * sizeof(T) / threads_;
    shares_rows_ = std::is_floating_point_v<T> && batch_ == 1 && threads_ > 1 && grid_.row_blocks() == threads_ &&
                   whole_.a.by_rows && std::min(whole_.n, whole_.k) > 64 && whole_.m >= 4 * kStagedRows * threads_ &&
                   bytes_each > 4.0 * block_bytes();
  }

  std::size_t workspace_bytes() const override { return threads_ * scratch_bytes_; }
  bool uses_finisher() const override { return true; }

  void run(const void* a, const void* b, void* result, std::byte* workspace, const Extras& extras) const override {
    if (is_swapped_) std::swap(a, b);
    const int64_t blocks = grid_.blocks();
    Tickets tickets{threads_};
    parallel_for(batch_ * blocks, threads_, [&](int64_t first, int64_t last, int part) {
      const auto operand = [&](const void* data, const Layout& layout, int64_t index) {
        return static_cast<const T*>(data) + offset_of(layout, batch_rank_, index);
      };
      for (int64_t item = first; item < last; ++item) {
        const int64_t index = blocks == 1 ? item : item / blocks;
        Gemm<T> product = whole_;
        product.a.data = operand(a, a_, index);
        product.b.data = operand(b, b_, index);
        product.c = static_cast<T*>(result) + index * whole_.m * whole_.n;
        if (shares_rows_) product.tickets = &tickets;
        if (blocks > 1 && !shares_rows_) product = block_of(product, item % blocks);
        if constexpr (std::is_floating_point_v<T>) {
          if (product.m * product.n * product.k > kTiny) {
            if (blocks == 1 && item + 1 < last) {
              product.next_a = operand(a, a_, index + 1);
              product.next_b = operand(b, b_, index + 1);
            }
            product.finisher = extras.finisher;
            multiply(product, workspace + part * scratch_bytes_);
            continue;
          }
        }
        multiply_plainly(product);
        if (extras.finisher) extras.finisher->finish(product.c, product.m, product.n);
      }
    });
  }

 private:
  static constexpr int64_t kTiny = 100;

  Gemm<T> block_of(const Gemm<T>& g, int64_t block) const {
    const Span rows = grid_.rows_of(block);
    const Span columns = grid_.columns_of(block);
    return {rows.size(),
            columns.size(),
            g.k,
            g.a.from(rows.first, 0),
            g.b.from(0, columns.first),
            g.c + rows.first * g.c_stride + columns.first,
            g.c_stride};
  }

  Layout a_;
  Layout b_;
  std::size_t batch_rank_;
  int64_t batch_ = 1;
  Gemm<T> whole_;
  bool is_swapped_ = false;
  bool shares_rows_ = false;
  int threads_ = 1;
  Grid grid_;
  std::size_t scratch_bytes_ = 0;
};

/// oneDNN has instructions of its own for bfloat16, which repay its packing once there are enough rows.
bool suits_onednn(const ir::Node& node) {
  if (node.shape.size() != 2 || node.dtype != DType::BFloat16) return false;
  const double multiplications = 1.0 * (node.shape[0] + 32) * node.shape[1] * node.operands[0].shape()[1];
  return multiplications >= 8e6 && multiplies_bfloat16();
}

/// The product as a linear layer's, if it is laid out as one and copying the weights would cost more than not to.
std::optional<Linear> as_linear(const ir::Node& node) {
  if (node.shape.size() != 2 || (node.dtype != DType::Float32 && !is_half(node.dtype))) return std::nullopt;
  const Layout& x = node.operands[0].layout;
  const Layout& weights = node.operands[1].layout;
  const auto [m, n, k] = std::tuple(node.shape[0], node.shape[1], x.shape[1]);
  if (x.strides[1] != 1 || weights.strides[0] != 1 || k < 64 || n < 16) return std::nullopt;
  // The result is transposed instead.
  bool saves_copying = 2.0 * (n - m) * k > 1.0 * m * n;
  // Weights that stay in the cache gain nothing from being streamed, and dot products copy nothing either.
  constexpr int64_t kCachedWeights = 1 << 16;
  if (m <= ThinProduct::kMostRows && n * k < kCachedWeights) saves_copying = false;
  if (is_half(node.dtype) ? m > 48 && suits_onednn(node) : !saves_copying) return std::nullopt;
  const int64_t stride_bytes = weights.strides[1] * static_cast<int64_t>(itemsize(node.dtype));
  return Linear{node.dtype, m, n, x.strides[0], {encoding_of(node.dtype), nullptr, stride_bytes, k}};
}

BilinearPtr make_matmul(const ir::Node& node) {
  if (const std::optional<Linear> linear = as_linear(node)) return make_linear(*linear);
  if (suits_onednn(node)) {
    if (BilinearPtr kernel = make_onednn_matmul(node.dtype, node.operands[0].layout, node.operands[1].layout))
      return kernel;
  }
  if (is_half(node.dtype)) return nullptr;
  return visit_arithmetic(node.dtype,
                          [&]<class T>(T) -> BilinearPtr { return std::make_unique<BlockedMatmul<T>>(node); });
}

}  // namespace

TaskPtr make_matmul_task(const ir::Graph& graph, ir::NodeId id) { return make_bilinear_task(graph, id, make_matmul); }

}  // namespace treadle::cpu
