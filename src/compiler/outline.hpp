#pragma once

#include <span>
#include <vector>

#include "compiler/plan.hpp"

namespace treadle::compiler {

/// All that fusion may know about a batch. It holds no size, only which sizes are equal.
struct Outline {
  /// How an operand relates to the value that it reads.
  enum class Access : std::uint8_t {
    Scalar,
    Whole,    ///< element for element
    Spread,   ///< each element is repeated along a short row
    Table,    ///< wherever the other operand says
    Strided,  ///< in any other way
  };

  struct Operand {
    ir::NodeId node = ir::kNone;
    Access access = Access::Scalar;
    /// Of a `Spread`. Folds have one id exactly if their lengths and inner sizes are the same.
    std::int32_t fold = ir::kNone;
    DType scalar_dtype = DType::Bool;
  };

  struct Node {
    ir::Prim prim = ir::Prim::Input;
    DType dtype = DType::Float32;
    /// Always false for an input: whether that can be overwritten matters only to the memory plan.
    bool held = false;
    /// The schedule of a step that starts from this node.
    Schedule schedule = Schedule::Call;
    std::int32_t fold = ir::kNone;
    std::int32_t first_operand = 0;
    std::int32_t operand_count = 0;
  };

  explicit Outline(const ir::Graph& graph);

  std::span<const Operand> operands_of(ir::NodeId id) const {
    return std::span(operands).subspan(nodes[id].first_operand, nodes[id].operand_count);
  }
  /// Equal exactly if the outlines are.
  std::vector<ir::Word> key() const;

  std::vector<Node> nodes;
  std::vector<Operand> operands;
};

}  // namespace treadle::compiler
