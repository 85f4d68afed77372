// Gather and Scatter: runs of elements, read from or written to the places that a list of starts gives.

#include <cmath>
#include <cstring>
#include <functional>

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

}  // namespace

TaskPtr make_indexing_task(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  using enum ir::Combine;
  const auto combine = node.prim == ir::Prim::Scatter ? static_cast<ir::Combine>(node.attributes[1]) : Assign;
  if (combine != Assign) {
    return visit_arithmetic(node.dtype, [&]<class T>(T) -> TaskPtr {
      using Total = Wrapping<T>;
      if (combine == Max) return std::make_unique<ScatterTask<T, choose_run<T, std::greater<>>>>(graph, id);
      if (combine == Min) return std::make_unique<ScatterTask<T, choose_run<T, std::less<>>>>(graph, id);
      if (combine == Multiply) return std::make_unique<ScatterTask<Total, multiply_run<Total>>>(graph, id);
      return std::make_unique<ScatterTask<Total, add_run<Total>>>(graph, id);
    });
  }
  return visit_itemsize(itemsize(node.dtype), [&]<class T>(T) -> TaskPtr {
    if (node.prim == ir::Prim::Scatter) return std::make_unique<ScatterTask<T, copy_run<T>>>(graph, id);
    return std::make_unique<GatherTask<T>>(graph, id);
  });
}

}  // namespace treadle::cpu
