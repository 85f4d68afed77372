// Running sums, products and extremes.

#include <array>
#include <cmath>
#include <functional>

#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/base.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

template <class T, class Combine>
class ScanTask final : public Task {
 public:
  ScanTask(const ir::Graph& graph, ir::NodeId id)
      : input_(graph[id].operands[0]), id_(id), fold_(ir::Fold::from(graph[id].attributes)) {}

  void run(const Frame& frame) const override {
    const T* input = frame.operand<T>(input_);
    T* result = frame.result<T>(id_);
    const int64_t strips = ceil_div(fold_.inner, kStripWidth);
    const int64_t count = fold_.outer * strips;
    const int parts = threads_for(count, fold_.outer * fold_.length * fold_.inner / 2);
    parallel_for(count, parts, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t i = first; i < last; ++i) {
        if (fold_.inner == 1) {
          scan_row(input + i * fold_.length, result + i * fold_.length);
        } else {
          const int64_t column = i % strips * kStripWidth;
          const int64_t start = i / strips * fold_.length * fold_.inner + column;
          scan_strip(input + start, result + start, std::min(kStripWidth, fold_.inner - column));
        }
      }
    });
  }

 private:
  /// Floats add up in double precision, so that a long row does not drift. Unsigned integers wrap.
  using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  /// How many neighbouring columns are scanned together.
  static constexpr int64_t kStripWidth = 256;

  void scan_row(const T* input, T* result) const {
    auto total = static_cast<Total>(input[0]);
    result[0] = input[0];
    for (int64_t i = 1, length = fold_.length; i < length; ++i) {
      total = Combine()(total, static_cast<Total>(input[i]));
      result[i] = static_cast<T>(total);
    }
  }

  void scan_strip(const T* input, T* result, int64_t width) const {
    std::array<Total, kStripWidth> totals;
    std::copy_n(input, width, totals.begin());
    std::copy_n(input, width, result);
    for (int64_t step = 1; step < fold_.length; ++step) {
      input += fold_.inner;
      result += fold_.inner;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) {
        totals[i] = Combine()(totals[i], static_cast<Total>(input[i]));
        result[i] = static_cast<T>(totals[i]);
      }
    }
  }

  const ir::Use& input_;
  ir::NodeId id_;
  ir::Fold fold_;
};

template <class T, class Reaches>
class ArgScanTask final : public Task {
 public:
  ArgScanTask(const ir::Graph& graph, ir::NodeId id) : input_(graph[id].operands[0]), id_(id) {}

  void run(const Frame& frame) const override {
    const Shape& shape = input_.shape();
    const int64_t strips = ceil_div(shape[2], kStripWidth);
    const int64_t count = shape[0] * strips;
    parallel_for(count, threads_for(count, numel(shape)), [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t column = i % strips * kStripWidth;
        const T* input = frame.operand<T>(input_) + i / strips * stride(0) + column * stride(2);
        int64_t* result = frame.result<int64_t>(id_) + i / strips * shape[1] * shape[2] + column;
        shape[2] == 1 ? scan_strip(input, result, std::integral_constant<int64_t, 1>())
                      : scan_strip(input, result, std::min(kStripWidth, shape[2] - column));
      }
    });
  }

 private:
  static constexpr int64_t kStripWidth = 64;

  int64_t stride(int dim) const { return input_.layout.strides[dim]; }

  void scan_strip(const T* input, int64_t* result, auto width) const {
    const int64_t along = stride(1), across = stride(2), length = input_.shape()[1], inner = input_.shape()[2];
    std::array<T, kStripWidth> best;
    std::array<int64_t, kStripWidth> places{};
    for (int64_t i = 0; i < width; ++i) best[i] = input[i * across];
    for (int64_t step = 0; step < length; ++step, input += along, result += inner) {
      for (int64_t i = 0; i < width; ++i) {
        const T x = input[i * across];
        if (Reaches()(x, best[i]) || std::isnan(x)) {
          best[i] = x;
          places[i] = step;
        }
        result[i] = places[i];
      }
    }
  }

  const ir::Use& input_;
  ir::NodeId id_;
};

}  // namespace

TaskPtr make_scan_task(const ir::Graph& graph, ir::NodeId id) {
  return visit_arithmetic(graph[id].operands[0].dtype, [&]<class T>(T) -> TaskPtr {
    if (graph[id].prim == ir::Prim::ArgScan) {
      if (graph[id].attributes[0] != 0) return std::make_unique<ArgScanTask<T, std::greater_equal<>>>(graph, id);
      return std::make_unique<ArgScanTask<T, std::less_equal<>>>(graph, id);
    }
    if (graph[id].prim == ir::Prim::ScanSum) return std::make_unique<ScanTask<T, std::plus<>>>(graph, id);
    return std::make_unique<ScanTask<T, std::multiplies<>>>(graph, id);
  });
}

}  // namespace treadle::cpu
