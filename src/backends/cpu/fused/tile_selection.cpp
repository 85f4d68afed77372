#include <algorithm>

#include "backends/cpu/fused/tile_ops.hpp"
#include "core/geometry.hpp"

namespace treadle::cpu {
namespace {

using compiler::Instruction;
using ir::kNone;
using ir::Prim;
using Kind = Instruction::Kind;
using Op = TileOp;
using Part = KernelPart;

MapLoop find_loop(const ir::Node& node, UniformMask uniform) {
  switch (node.prim) {
    case Prim::Iota:
    case Prim::Random: return sequence_loop(node.prim, node.dtype);
    case Prim::Cast: return cast_loop(node.dtype, node.operands[0].dtype);
    case Prim::Copy:
    case Prim::Select:
    case Prim::Gather:
    case Prim::Real:
    case Prim::Imag:
    case Prim::Complex: return movement_loop(node.prim, node.dtype, uniform);
    default: break;
  }
  if (const MapLoop loop = math_loop(node.prim, node.dtype)) return uniform == 0 ? loop : nullptr;
  return arithmetic_loop(node.prim, node.operands[0].dtype, uniform);
}

double nanoseconds_per_byte(Prim prim) {
  const ir::Cost cost = ir::info(prim).cost;
  if (cost == ir::Cost::Function) return 0.2;
  return cost == ir::Cost::Division ? 0.05 : 0.02;
}

bool repeats_one_element(const Layout& view) {
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] != 0) return false;
  }
  return true;
}

class Selector {
 public:
  Selector(TileCode& program, const ir::Graph& graph, const Tiling& tiling)
      : program_(program), ops_(program.ops), graph_(graph), tiling_(tiling), part_(tiling.part) {}

  void translate(const std::vector<Instruction>& code) {
    ops_.reserve(code.size() + 2);
    op_of_.reserve(code.size());
    for (const Instruction& instruction : code) op_of_.push_back(belongs(instruction) ? translate(instruction) : kNone);
  }

 private:
  bool belongs(const Instruction& instruction) const {
    if (part_ == Part::Whole || instruction.kind == Kind::Reduce) return true;
    return instruction.per_fold == (part_ == Part::FromTotals);
  }

  int add(const Op& op, double nanoseconds_per_byte) {
    if (!op.uniform && op.per_fold == (part_ == Part::FromTotals)) {
      program_.nanoseconds_each += nanoseconds_per_byte * op.itemsize;
    }
    ops_.push_back(op);
    return static_cast<int>(ops_.size()) - 1;
  }

  static void send_to_memory(Op& op, ir::NodeId node) {
    op.home = Op::Home::Memory;
    op.place = node;
  }

  /// A copy of a value, with a uniform one written out in full, in a register or in the memory of `node`.
  int add_copy(int source, DType dtype, ir::NodeId node = kNone) {
    Op copy{Op::Code::Map, Op::Home::Register,    ops_[source].per_fold,
            false,         ops_[source].itemsize, {source, kNone, kNone}};
    copy.map = movement_loop(Prim::Copy, dtype, ops_[source].uniform);
    if (node != kNone) send_to_memory(copy, node);
    return add(copy, 0.03);
  }

  int in_full(int source, DType dtype) { return ops_[source].uniform ? add_copy(source, dtype) : source; }

  int translate(const Instruction& instruction) {
    const ir::Node& node = graph_[instruction.node];
    Op op{Op::Code::Map, Op::Home::Register, instruction.per_fold, false,
          static_cast<std::uint8_t>(itemsize(instruction.dtype))};
    std::ranges::transform(instruction.sources, op.sources.begin(),
                           [&](int i) { return i == kNone ? kNone : op_of_[i]; });
    switch (instruction.kind) {
      case Kind::Scalar:
      case Kind::Table:
      case Kind::Load: return translate_load(op, node.operands[instruction.operand], instruction.kind == Kind::Load);
      case Kind::Spread:
        if (ops_[op.sources[0]].uniform || tiling_.folds == 1) return as_elements(op, instruction.dtype);
        op.code = Op::Code::Spread;
        op.copy = copy_loop(op.itemsize);
        return add(op, 0.02);
      case Kind::Reduce: return translate_reduce(op, instruction, node);
      default: return translate_map(op, instruction, node);
    }
  }

  /// A value that is the same for all of a tile's folds is so for its elements too.
  int as_elements(Op op, DType dtype) {
    op.uniform = true;
    op.map = movement_loop(Prim::Copy, dtype, 0);
    return add(op, 0);
  }

  int translate_load(Op op, const ir::Use& view, bool follows_elements) {
    op.view = &view;
    op.home = Op::Home::None;
    if (!follows_elements || (!view.is_whole() && repeats_one_element(view.layout))) {
      op.code = Op::Code::Point;
      op.uniform = true;
    } else if (view.is_whole() || view.layout.is_contiguous()) {
      op.code = Op::Code::Walk;
    } else {
      op.code = Op::Code::Gather;
      op.home = Op::Home::Register;
      const Layout merged = coalesce(view.layout);
      op.uniform =
          !op.per_fold && tiling_.fence > 0 && merged.strides.back() == 0 && merged.shape.back() % tiling_.fence == 0;
      op.index = static_cast<int>(program_.gathers.size());
      program_.gathers.emplace_back(view.shape(), Layout::dense(view.shape()).strides, view.layout.strides,
                                    op.itemsize);
    }
    return add(op, op.code == Op::Code::Gather ? 0.08 : 0.02);
  }

  int translate_reduce(Op op, const Instruction& instruction, const ir::Node& node) {
    const int totals = reductions_++;
    if (part_ == Part::FromTotals) {
      op.code = Op::Code::Total;
      op.home = Op::Home::None;
      op.index = totals;
      const int total = add(op, 0.02);
      return instruction.stored ? add_copy(total, node.dtype, instruction.node) : total;
    }
    op.code = Op::Code::Reduce;
    op.reduce = reduce_loop(node.prim, node.dtype);
    op.sources[0] = in_full(op.sources[0], node.dtype);
    // Every long float32 sum starts in a chain, even one of its own, so that fusion does not change its order.
    if (part_ == Part::UpToTotals && ir::Fold::from(node.attributes).inner == 1 && node.prim == Prim::ReduceSum &&
        node.dtype == DType::Float32) {
      Op condense{Op::Code::Map, Op::Home::Register, false, false, op.itemsize, op.sources};
      condense.float_prim = node.prim;
      op.sources[0] = add(condense, 0);
    }
    if (part_ == Part::UpToTotals) {
      op.home = Op::Home::Totals;
      op.place = totals;
    } else if (instruction.stored) {
      send_to_memory(op, instruction.node);
    }
    program_.nanoseconds_each += 0.02 * op.itemsize;
    return add(op, 0);
  }

  int translate_map(Op op, const Instruction& instruction, const ir::Node& node) {
    const std::size_t arity = node.operands.size();
    UniformMask uniform = 0;
    for (std::size_t i = 0; i < arity; ++i) uniform |= static_cast<UniformMask>(ops_[op.sources[i]].uniform) << i;
    op.uniform = node.prim != Prim::Iota && node.prim != Prim::Random && uniform == (1U << arity) - 1;
    op.map = find_loop(node, op.uniform ? 0 : uniform);
    if (!op.map) {
      for (std::size_t i = 0; i < arity; ++i) op.sources[i] = in_full(op.sources[i], node.operands[i].dtype);
      op.map = find_loop(node, 0);
    }
    if (node.dtype == DType::Float32 && arity > 0 && node.operands[0].dtype == node.dtype) op.float_prim = node.prim;
    if (instruction.stored && !op.uniform) send_to_memory(op, instruction.node);
    const int result = add(op, nanoseconds_per_byte(node.prim) + (instruction.stored ? 0.02 : 0));
    if (instruction.stored && op.uniform) add_copy(result, node.dtype, instruction.node);
    return result;
  }

  TileCode& program_;
  std::vector<Op>& ops_;
  const ir::Graph& graph_;
  const Tiling& tiling_;
  Part part_;
  /// By instruction.
  std::vector<int> op_of_;
  int reductions_ = 0;
};

}  // namespace

int64_t period_of(const Layout& view) {
  const Layout merged = coalesce(view);
  return numel(merged.shape, merged.strides[0] == 0 ? 1 : 0, std::ssize(merged.shape));
}

TileCode select_loops(const ir::Graph& graph, const compiler::Step& step, const Tiling& tiling) {
  TileCode code;
  Selector(code, graph, tiling).translate(step.instructions);
  return code;
}

}  // namespace treadle::cpu
