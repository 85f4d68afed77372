#pragma once

#include <span>
#include <vector>

#include "backends/cpu/task.hpp"
#include "compiler/memory_plan.hpp"

// A language model concatenates each token's keys and values to those before. Where the old array dies and only
// attention reads the new one, each head gets spare rows, and the next token is written into those. Whatever else asks
// for the address of such a buffer is given a plain copy.

namespace treadle::cpu {

/// For [..., rows, columns].
Strides strides_with_room(const Shape& shape);

/// A `Concat` whose result has those strides, and holds its first operand already.
TaskPtr make_append_task(const ir::Graph& graph, ir::NodeId id);

class GrowingCaches {
 public:
  GrowingCaches(const compiler::Plan& plan, const ir::Graph& graph);

  bool operator==(const GrowingCaches&) const = default;
  bool includes(ir::NodeId id) const;
  /// Gives the readers their strides, and takes the caches out of the memory plan.
  void adapt(ir::Graph& graph, compiler::MemoryPlan& memory) const;

  /// The buffers of one run's results.
  using Homes = std::vector<Ref<Buffer>>;
  /// Finds memory for each result, with the old rows in it, and sets the address of its slot.
  Homes prepare(const ir::Graph& graph, const compiler::MemoryPlan& memory, std::span<Ref<Buffer>* const> buffers,
                std::span<std::byte*> addresses) const;
  void commit(const ir::Graph& graph, Homes homes, std::span<Ref<Buffer>* const> buffers) const;

 private:
  struct Reader {
    ir::NodeId node;
    int operand;

    bool operator==(const Reader&) const = default;
  };

  /// In order.
  std::vector<ir::NodeId> caches_;
  std::vector<Reader> readers_;
};

}  // namespace treadle::cpu
