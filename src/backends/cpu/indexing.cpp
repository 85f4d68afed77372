// Gather and Scatter: runs of elements, read from or written to the places that a list of starts gives. Their kin
// along one dimension move single elements, and need no such list.

#include <cmath>
#include <cstring>
#include <functional>

#include "backends/cpu/loops.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/task.hpp"
#include "core/element.hpp"

namespace treadle::cpu {
namespace {

/// Below this many bytes, a loop is faster than a call to `memcpy`.
constexpr int64_t kShortRun = 32;
/// How many runs ahead of the current one memory is fetched.
constexpr int64_t kLookAhead = 8;

template <class T>
void copy_run(T* to, const T* from, int64_t length) {
  if (length * int64_t{sizeof(T)} >= kShortRun) {
    std::memcpy(to, from, length * sizeof(T));
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = from[i];
  }
}

template <class T>
void add_run(T* to, const T* from, int64_t length) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) to[i] += from[i];
}

template <class T>
void multiply_run(T* to, const T* from, int64_t length) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) to[i] *= from[i];
}

/// Keeps NaN, and otherwise what comes first in the order `Beats`.
template <class T, class Beats>
void choose_run(T* to, const T* from, int64_t length) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    const T old = to[i];
    const T offered = from[i];
    to[i] = Beats()(offered, old) ? offered : old;
    if (std::isnan(offered)) [[unlikely]]
      to[i] = offered;
  }
}

class RunsTask : public Task {
 protected:
  RunsTask(const ir::Graph& graph, ir::NodeId id)
      : node_(graph[id]), id_(id), count_(numel(node_.operands[1].shape())), length_(node_.attributes[0]) {}

  int64_t run_bytes() const { return length_ * static_cast<int64_t>(itemsize(node_.dtype)); }
  int threads() const { return threads_for(count_, count_ * (1 + run_bytes() / 32) / 2); }

  const ir::Node& node_;
  ir::NodeId id_;
  int64_t count_;
  int64_t length_;
};

template <class T>
class GatherTask final : public RunsTask {
 public:
  GatherTask(const ir::Graph& graph, ir::NodeId id) : RunsTask(graph, id) {}

  void run(const Frame& frame) const override {
    const T* source = frame.operand<T>(node_.operands[0]);
    const auto* starts = frame.operand<int64_t>(node_.operands[1]);
    T* result = frame.result<T>(id_);
    parallel_for(count_, threads(), [=, length = length_](int64_t first, int64_t last, int /*part*/) {
      for (int64_t i = first; i < last; ++i) {
        if (i + kLookAhead < last) __builtin_prefetch(source + starts[i + kLookAhead]);
        copy_run(result + i * length, source + starts[i], length);
      }
    });
  }
};

/// `Write(to, from, length)` assigns or combines one run.
template <class T, auto Write>
class ScatterTask final : public RunsTask {
 public:
  ScatterTask(const ir::Graph& graph, ir::NodeId id) : RunsTask(graph, id) {}

  void run(const Frame& frame) const override {
    const auto* starts = frame.operand<int64_t>(node_.operands[1]);
    const T* values = frame.operand<T>(node_.operands[2]);
    T* result = frame.result<T>(id_);
    const int64_t count = count_;
    const int64_t length = length_;
    if (length == 1) {
      for (int64_t i = 0; i < count; ++i) Write(result + starts[i], values + i, 1);
      return;
    }
    // Each destination belongs to one thread, which meets its runs in order, so the thread count changes no bit.
    const int parts = run_bytes() < kSharedRun ? 1 : threads();
    parallel_for(parts, parts, [=](int64_t /*first*/, int64_t /*last*/, int part) {
      for (int64_t i = 0; i < count; ++i) {
        if (owner(starts[i], parts) == part) Write(result + starts[i], values + i * length, length);
      }
    });
  }

 private:
  /// Threads that wrote shorter runs would fight over cache lines.
  static constexpr int64_t kSharedRun = 256;

  static int owner(int64_t start, int parts) {
    const std::uint64_t hash = (static_cast<std::uint64_t>(start) * 0x9e3779b97f4a7c15ULL) >> 32;
    return static_cast<int>((hash * parts) >> 32);
  }
};

/// The threads divide strips, each of which is some columns of one matrix of [outer, length, inner].
class AlongTask : public Task {
 protected:
  AlongTask(const ir::Graph& graph, ir::NodeId id) : node_(graph[id]), id_(id) {}

  /// The elements of a strip.
  template <class T>
  struct Strip {
    T* data;
    int64_t down;
    int64_t across;

    T& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }
  };
  struct Corner {
    int64_t matrix;
    int64_t column;
  };

  template <class T>
  Strip<const T> operand(const Frame& frame, int index, Corner corner) const {
    const Strides& strides = node_.operands[index].layout.strides;
    return {frame.operand<T>(node_.operands[index]) + corner.matrix * strides[0] + corner.column * strides[2],
            strides[1], strides[2]};
  }
  template <class T>
  Strip<T> result(const Frame& frame, Corner corner) const {
    const Shape& shape = node_.shape;
    return {frame.result<T>(id_) + corner.matrix * shape[1] * shape[2] + corner.column, shape[2], 1};
  }

  /// Calls `visit(corner, width)`. The width of a single column is a constant.
  template <class Visitor>
  void for_each_strip(const Visitor& visit) const {
    const Shape& shape = node_.operands[1].shape();
    const int64_t inner = shape[2];
    // What a strip reads or writes at random stays in the cache, unless that would split cache lines.
    constexpr int64_t kCachedElements = 1 << 16;
    constexpr int64_t kUnit = 16;
    const int threads = threads_for(numel(shape), numel(shape));
    const int64_t widest = std::min(kCachedElements / node_.operands[0].shape()[1], inner * shape[0] / threads);
    const int64_t width = std::max<int64_t>(widest / kUnit, 2) * kUnit;
    const int64_t strips = ceil_div(inner, width);
    const auto parts = static_cast<int>(std::min<int64_t>(threads, shape[0] * strips));
    parallel_for(shape[0] * strips, parts, [&](int64_t first, int64_t last, int /*part*/) {
      for (int64_t strip = first; strip < last; ++strip) {
        const Corner corner{strip / strips, strip % strips * width};
        inner == 1 ? visit(corner, std::integral_constant<int64_t, 1>())
                   : visit(corner, std::min(width, inner - corner.column));
      }
    });
  }

  const ir::Node& node_;
  ir::NodeId id_;
};

template <class T>
class GatherAlongTask final : public AlongTask {
 public:
  GatherAlongTask(const ir::Graph& graph, ir::NodeId id) : AlongTask(graph, id) {}

  void run(const Frame& frame) const override {
    for_each_strip([&, count = node_.shape[1]](Corner corner, auto width) {
      const auto x = operand<T>(frame, 0, corner);
      const auto index = operand<int64_t>(frame, 1, corner);
      const auto taken = result<T>(frame, corner);
      if (width == 1 && x.down == 1) fetch_next_row(x.data);
#pragma GCC unroll 4
      for (int64_t i = 0, rows = count; i < rows; ++i) {
        for (int64_t j = 0; j < width; ++j) taken(i, j) = x(index(i, j), j);
      }
    });
  }

 private:
  /// A row is read at random, which the processor does not foresee.
  void fetch_next_row(const T* row) const {
    constexpr int64_t kMostBytes = 16 << 10;
    const Layout& x = node_.operands[0].layout;
    const auto* next = reinterpret_cast<const char*>(row + x.strides[0]);
    for (int64_t at = 0; at < std::min<int64_t>(x.shape[1] * sizeof(T), kMostBytes); at += 64)
      __builtin_prefetch(next + at, 0, 2);
  }
};

template <class T, auto Write>
class ScatterAlongTask final : public AlongTask {
 public:
  ScatterAlongTask(const ir::Graph& graph, ir::NodeId id) : AlongTask(graph, id) {}

  void run(const Frame& frame) const override {
    for_each_strip([&, copy = copy_loop(sizeof(T))](Corner corner, auto width) {
      const auto x = operand<T>(frame, 0, corner);
      const auto index = operand<int64_t>(frame, 1, corner);
      const auto values = operand<T>(frame, 2, corner);
      const auto changed = result<T>(frame, corner);
      const int64_t length = node_.shape[1];
      width == 1 ? copy(changed.data, {0, changed.down}, x.data, {0, x.down}, 1, length)
                 : copy(changed.data, {changed.down, 1}, x.data, {x.down, x.across}, length, width);
#pragma GCC unroll 4
      for (int64_t i = 0, count = node_.operands[1].shape()[1]; i < count; ++i) {
        for (int64_t j = 0; j < width; ++j) Write(&changed(index(i, j), j), &values(i, j), 1);
      }
    });
  }
};

template <class T, auto Write>
TaskPtr make_scatter(const ir::Graph& graph, ir::NodeId id) {
  if (graph[id].prim == ir::Prim::Scatter) return std::make_unique<ScatterTask<T, Write>>(graph, id);
  return std::make_unique<ScatterAlongTask<T, Write>>(graph, id);
}

}  // namespace

TaskPtr make_indexing_task(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  using enum ir::Combine;
  const bool scatters = node.prim == ir::Prim::Scatter || node.prim == ir::Prim::ScatterAlong;
  const auto combine = scatters ? static_cast<ir::Combine>(node.attributes.back()) : Assign;
  if (combine != Assign) {
    return visit_arithmetic(node.dtype, [&]<class T>(T) -> TaskPtr {
      using Total = Wrapping<T>;
      if (combine == Max) return make_scatter<T, choose_run<T, std::greater<>>>(graph, id);
      if (combine == Min) return make_scatter<T, choose_run<T, std::less<>>>(graph, id);
      if (combine == Multiply) return make_scatter<Total, multiply_run<Total>>(graph, id);
      return make_scatter<Total, add_run<Total>>(graph, id);
    });
  }
  return visit_itemsize(itemsize(node.dtype), [&]<class T>(T) -> TaskPtr {
    if (node.prim == ir::Prim::GatherAlong) return std::make_unique<GatherAlongTask<T>>(graph, id);
    if (scatters) return make_scatter<T, copy_run<T>>(graph, id);
    return std::make_unique<GatherTask<T>>(graph, id);
  });
}

}  // namespace treadle::cpu
