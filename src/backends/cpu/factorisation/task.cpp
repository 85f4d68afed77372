#include "backends/cpu/task.hpp"

#include "backends/cpu/factorisation/direct.hpp"
#include "backends/cpu/factorisation/iterative.hpp"
#include "backends/cpu/parallel.hpp"

namespace treadle::cpu {
namespace factorisation {
namespace {

using ir::Prim;

bool is_used(const ir::Graph& graph, ir::NodeId id) {
  return graph[id].held || std::any_of(graph.begin() + id, graph.end(), [id](const ir::Node& node) {
           return std::ranges::count(node.operands, id, &ir::Use::node) > 0;
         });
}

Problem problem_of(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  Problem problem;
  problem.rows = static_cast<int>(node.operands[0].shape()[1]);
  problem.columns = static_cast<int>(node.operands[0].shape()[2]);
  std::copy(node.attributes.begin(), node.attributes.end(), problem.flags.begin());
  if (node.prim == Prim::TriangularSolve || node.prim == Prim::Qr) {
    problem.other_columns = static_cast<int>(node.shape[2]);
    problem.omits_q = node.prim == Prim::Qr && !is_used(graph, id);
  } else if (node.prim == Prim::Svd && problem.flags[0]) {
    problem.other_columns = static_cast<int>(graph[id + 1].shape[2]);
    problem.other_rows = static_cast<int>(graph[id + 2].shape[1]);
  }
  return problem;
}

/// Threads take whole matrices of a batch, or, if there are too few and they are large, work together on each.
struct Sharing {
  Sharing(Prim prim, const Problem& problem, int64_t batch) {
    const bool iterates = prim == Prim::Eigh || prim == Prim::Eig || prim == Prim::Svd;
    const int depth = prim == Prim::TriangularSolve ? problem.other_columns : std::min(problem.rows, problem.columns);
    const double volume = static_cast<double>(area(problem.rows, problem.columns)) * depth;
    // About 2 ms, which repays the change from OpenMP's threads to those of OpenBLAS. Narrow matrices gain less.
    // Much of a general eigenproblem is serial.
    const double large_side = prim == Prim::Eig ? 640 : (iterates && depth >= 128 ? 192 : 448);
    const int threads = std::min(num_threads(), kMaxOpenBlasThreads);
    if (volume >= std::pow(large_side, 3) && batch < threads) {
      threads_per_matrix = threads;
    } else {
      const double nanoseconds = static_cast<double>(batch) * (200 + volume * (iterates ? 4 : 0.1));
      parts = std::min(threads_for(batch, static_cast<int64_t>(std::min(nanoseconds, 1e15))), threads);
    }
  }

  int parts = 1;
  int threads_per_matrix = 1;
};

/// Runs a factoriser on each matrix of a batch.
template <class Method>
class BatchTask final : public Task {
 public:
  BatchTask(const ir::Graph& graph, ir::NodeId id, const Problem& problem)
      : node_(graph[id]), id_(id), batch_(node_.shape[0]), sharing_(node_.prim, problem, batch_), method_(problem) {
    for (int i = 0; i < ir::result_count(graph, id); ++i) result_bytes_.push_back(graph[id + i].bytes() / batch_);
    has_status_ = node_.prim != Prim::TriangularSolve && node_.prim != Prim::Qr;
  }

  std::size_t workspace_bytes() const override { return sharing_.parts * method_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    parallel_for(batch_, sharing_.parts, [&](int64_t first, int64_t last, int part) {
      const BlasThreads threads(sharing_.threads_per_matrix);
      for (int64_t index = first; index < last; ++index) {
        const Matrices at = locate(frame, index);
        const int status = method_.run(at, frame.workspace + part * method_.scratch_bytes());
        if (has_status_) *at.result<int>(static_cast<int>(result_bytes_.size()) - 1) = status;
      }
    });
  }

 private:
  Matrices locate(const Frame& frame, int64_t index) const {
    Matrices at;
    for (std::size_t i = 0; i < node_.operands.size(); ++i) {
      const ir::Use& use = node_.operands[i];
      at.operands[i] = frame.operand(use) + index * use.shape()[1] * use.shape()[2] * itemsize(use.dtype);
    }
    for (std::size_t i = 0; i < result_bytes_.size(); ++i) {
      at.results[i] = frame.result(id_ + static_cast<ir::NodeId>(i)) + index * result_bytes_[i];
    }
    return at;
  }

  const ir::Node& node_;
  ir::NodeId id_;
  int64_t batch_;
  Sharing sharing_;
  Method method_;
  /// For one matrix.
  SmallVector<std::size_t, 4> result_bytes_;
  bool has_status_;
};

template <class T>
TaskPtr make_task(const ir::Graph& graph, ir::NodeId id) {
  const Problem problem = problem_of(graph, id);
  switch (graph[id].prim) {
    case Prim::Lu: return std::make_unique<BatchTask<Lu<T>>>(graph, id, problem);
    case Prim::Cholesky: return std::make_unique<BatchTask<Cholesky<T>>>(graph, id, problem);
    case Prim::TriangularSolve: return std::make_unique<BatchTask<TriangularSolve<T>>>(graph, id, problem);
    case Prim::Qr:
      if (BlockedQr<T>::suits(problem)) return std::make_unique<BatchTask<BlockedQr<T>>>(graph, id, problem);
      return std::make_unique<BatchTask<Qr<T>>>(graph, id, problem);
    case Prim::Eigh: return std::make_unique<BatchTask<Eigh<T>>>(graph, id, problem);
    case Prim::Eig: return std::make_unique<BatchTask<Eig<T>>>(graph, id, problem);
    case Prim::Svd: return std::make_unique<BatchTask<Svd<T>>>(graph, id, problem);
    default: ir::fail_unhandled(graph[id].prim);
  }
}

}  // namespace
}  // namespace factorisation

TaskPtr make_factorisation_task(const ir::Graph& graph, ir::NodeId id) {
  switch (graph[id].operands[0].dtype) {
    case DType::Float32: return factorisation::make_task<float>(graph, id);
    case DType::Float64: return factorisation::make_task<double>(graph, id);
    case DType::Complex64: return factorisation::make_task<std::complex<float>>(graph, id);
    default: return factorisation::make_task<std::complex<double>>(graph, id);
  }
}

}  // namespace treadle::cpu
