#include "backends/xla/lowering.hpp"

#include <algorithm>
#include <map>

#include "backends/xla/stablehlo/primitives.hpp"
#include "backends/xla/stablehlo/views.hpp"

namespace treadle::xla {
namespace {

using hlo::Array;
using hlo::Arrays;
using ir::NodeId;
using ir::Prim;

class Lowering {
 public:
  Lowering(const ir::Graph& graph, const engine::Loop* loop)
      : graph_(graph), loop_(loop), needed_(needed_nodes(graph)), values_(graph.size()) {
    if (loop) {
      for (const auto& carry : loop->carries) needed_[carry.input] = true;
    }
    module_.constants = {0};
    for (NodeId id = 0; id < std::ssize(graph); ++id) {
      if (needed_[id]) survey(id);
    }
  }

  Module finish(const compiler::Plan& plan) && {
    Arrays parameters;
    for (const NodeId id : module_.inputs)
      parameters.push_back(values_[id] = builder_.parameter({graph_[id].dtype, {numel(graph_[id].shape)}}));
    const int64_t words = std::ssize(module_.arguments) + std::ssize(module_.constants) + (loop_ != nullptr);
    parameters.push_back(table_ = builder_.parameter({DType::Int32, {2 * words}}));
    if (module_.checks) parameters.push_back(fault_ = builder_.parameter({DType::Int64, {2}}));

    loop_ ? lower_loop(word(words - 1, DType::Int64)) : lower_nodes();

    Arrays results;
    for (const NodeId id : module_.outputs) results.push_back(hlo::flatten(values_[id]));
    if (module_.checks) results.push_back(fault_);
    module_.text = builder_.finish(parameters, donate_inputs(plan), results);
    return std::move(module_);
  }

 private:
  void survey(NodeId id) {
    const ir::Node& node = graph_[id];
    if (node.prim == Prim::Input) return module_.inputs.push_back(id);
    if (node.held) module_.outputs.push_back(id);
    if (node.prim == Prim::Check) {
      module_.checks = true;
      module_.constants.push_back(node.attributes[0]);
    }
    for (const ir::Use& use : node.operands) {
      if (!use.is_whole() && table_positions_.try_emplace(use.argument, std::ssize(module_.arguments)).second)
        module_.arguments.push_back(use.argument);
    }
  }

  /// For each input, the output that takes over its memory, or -1.
  std::vector<int> donate_inputs(const compiler::Plan& plan) {
    std::vector<int> heirs(module_.inputs.size(), -1);
    const auto donate = [&](NodeId input, NodeId result) {
      const auto from = std::ranges::lower_bound(module_.inputs, input);
      const auto to = std::ranges::lower_bound(module_.outputs, result);
      if (from == module_.inputs.end() || *from != input || to == module_.outputs.end() || *to != result) return;
      if (graph_[input].dtype != graph_[result].dtype || graph_[input].bytes() != graph_[result].bytes()) return;
      heirs[from - module_.inputs.begin()] = static_cast<int>(to - module_.outputs.begin());
      module_.donated.push_back(input);
    };
    if (loop_) {
      for (const auto& [input, result] : loop_->carries) donate(input, result);
      return heirs;
    }
    for (const compiler::Slot& slot : compiler::plan_memory(plan, graph_, /*alignment=*/1).slots) {
      if (slot.kind == compiler::Slot::Kind::Input && !graph_[slot.first].held) donate(slot.first, slot.result);
    }
    return heirs;
  }

  /// The scalar whose bytes come first in a word of the table.
  Array word(int64_t position, DType dtype) {
    const auto half = [&](int64_t i) { return hlo::reshape(hlo::narrow(table_, 0, 2 * position + i, 1), {}); };
    Array bits = half(0);
    if (itemsize(dtype) == 8)
      bits = hlo::convert(half(1), DType::Int64) << 32 | hlo::convert(bits, DType::Int64) << 32 >> 32;
    if (is_half(dtype)) bits = hlo::convert(bits, DType::Int16);
    return is_floating(dtype) ? hlo::bitcast(bits, dtype) : hlo::convert(bits, dtype);
  }

  Array argument(std::int32_t index, DType dtype) {
    const auto advanced = counters_.find(index);
    return advanced != counters_.end() ? advanced->second : word(table_positions_.at(index), dtype);
  }

  hlo::Offset offset_of(const ir::Use& use) {
    return [this, &use] {
      const DType dtype = hlo::index_dtype(values_[use.node].count());
      return use.is_whole() ? hlo::constant(builder_, 0, dtype) : argument(use.argument, dtype);
    };
  }

  Array read(const ir::Use& use) {
    if (use.is_scalar()) return hlo::broadcast(argument(use.argument, use.dtype), use.shape());
    if (use.is_whole()) return hlo::reshape(values_[use.node], use.shape());
    return hlo::read_view(values_[use.node], use.layout, offset_of(use));
  }

  /// Subtracts a zero that XLA cannot see. That keeps it from contracting a product with a sum, which would change the
  /// bits of uniform draws, and from rewriting `log(exp(x))` or `a / b / c`, which would change what overflows.
  Array sealed(const Array& x) { return x - hlo::broadcast(word(std::ssize(module_.arguments), x.dtype), x.shape); }

  Array check(const Array& x, const Array& ok) {
    const DType index = hlo::index_dtype(x.count());
    const Array end = hlo::constant(builder_, static_cast<double>(x.count()), index);
    const Array positions = hlo::iota(builder_, index, {x.count()}, 0);
    const Array bad = hlo::select(hlo::flatten(ok), hlo::broadcast(end, positions.shape), positions);
    const Array first = hlo::reduce(bad, "minimum", end, 0, 1);

    const Array id = hlo::reshape(word(std::ssize(module_.arguments) + ++checks_, DType::Int64), {1});
    const Array value = hlo::convert(hlo::narrow(hlo::flatten(x), 0, first, 1), DType::Int64);
    const Array report = hlo::op("concatenate", {id, value}, fault_.type(), "dimension = 0 : i64");
    const Array earlier = hlo::reshape(hlo::narrow(fault_, 0, 0, 1), {});
    const Array is_first = hlo::compare(earlier, "EQ", hlo::like(earlier, 0)) & hlo::compare(first, "LT", end);
    fault_ = hlo::select(is_first, report, fault_);
    return hlo::select(ok, x, hlo::like(x, 0));
  }

  Array elementwise(const ir::Node& node, const Arrays& x) {
    if (node.prim == Prim::Check) return check(x[0], x[1]);
    const Array result = hlo::lower_elementwise(builder_, node, x);
    const bool invites_rewriting =
        node.prim == Prim::Mul || node.prim == Prim::Div || node.prim == Prim::Pow || node.prim == Prim::Exp;
    return invites_rewriting && is_floating(node.dtype) ? sealed(result) : result;
  }

  Arrays lower_node(const ir::Node& node) {
    using ir::Family;
    // An update's last operand is only written.
    Arrays x;
    for (const ir::Use& use : std::span(node.operands).first(node.operands.size() - (node.prim == Prim::Update)))
      x.push_back(read(use));
    switch (ir::family_of(node.prim)) {
      case Family::Elementwise:
      case Family::Comparison: return {elementwise(node, x)};
      case Family::Reduction: return {hlo::lower_reduction(node, x[0])};
      case Family::Empty: return {hlo::constant(builder_, 0, node.dtype, node.shape)};
      case Family::Update: return {hlo::write_view(x[0], node.operands[2].layout, offset_of(node.operands[2]), x[1])};
      case Family::Gather: return {hlo::gather_runs(x[0], x[1], node.attributes[0])};
      case Family::Scatter: return {hlo::lower_scatter(node, x[0], x[1], x[2])};
      case Family::Scan: return {hlo::lower_scan(node, x[0])};
      case Family::Sort: return {hlo::lower_arg_sort(node, x[0])};
      case Family::Search: return {hlo::lower_search_sorted(node, x[0], x[1])};
      case Family::Matmul: return {hlo::lower_matmul(node, x[0], x[1])};
      case Family::Convolution: return {hlo::lower_convolution(node, x[0], x[1])};
      case Family::Pooling: return hlo::lower_pooling(node, x);
      case Family::Fourier: return {hlo::lower_fourier(node, x[0])};
      case Family::Factorisation: return hlo::lower_factorisation(node, x);
      case Family::Input:
      case Family::Result:
      case Family::Composite: break;
    }
    ir::fail_unhandled(node.prim);
  }

  void lower_nodes() {
    for (NodeId id = 0; id < std::ssize(graph_); ++id) {
      if (!needed_[id] || graph_[id].prim == Prim::Input || graph_[id].prim == Prim::Result) continue;
      const Arrays results = lower_node(graph_[id]);
      for (int i = 0; i < ir::result_count(graph_, id); ++i)
        values_[id + i] = hlo::reshape(results.at(i), graph_[id + i].shape);
    }
  }

  /// A reshape moves data on a TPU, so the loop's inputs are given the shape that they are read in before it starts.
  void shape_inputs() {
    for (const ir::Node& node : graph_) {
      for (const ir::Use& use : node.operands) {
        if (!use.is_scalar() && use.is_whole() && values_[use.node].rank() == 1) values_[use.node] = read(use);
      }
    }
  }

  void lower_loop(const Array& count) {
    shape_inputs();
    Arrays state;
    for (const auto& [input, result] : loop_->carries)
      state.push_back(hlo::reshape(values_[input], graph_[result].shape));
    if (module_.checks) state.push_back(fault_);
    const auto store = [&](const Arrays& arrays, NodeId engine::Loop::Carry::* node) {
      for (std::size_t i = 0; i < loop_->carries.size(); ++i) values_[loop_->carries[i].*node] = arrays[i];
      if (module_.checks) fault_ = arrays.back();
    };
    const auto round = [&](const Array& turn, const Arrays& now) {
      store(now, &engine::Loop::Carry::input);
      for (const auto& [index, step] : loop_->counters) {
        if (table_positions_.contains(index))
          counters_.emplace(index, argument(index, DType::Int64) + turn * hlo::like(turn, static_cast<double>(step)));
      }
      lower_nodes();
      Arrays next;
      for (const auto& carry : loop_->carries) next.push_back(values_[carry.result]);
      if (module_.checks) next.push_back(fault_);
      return next;
    };
    store(hlo::repeat(count, state, round), &engine::Loop::Carry::result);
  }

  const ir::Graph& graph_;
  const engine::Loop* loop_;
  std::vector<bool> needed_;
  Module module_;
  hlo::Builder builder_;
  Arrays values_;
  Array table_;
  Array fault_;
  int checks_ = 0;
  /// By the index of an argument.
  std::map<std::int32_t, int64_t> table_positions_;
  std::map<std::int32_t, Array> counters_;
};

}  // namespace

Module lower(const compiler::Plan& plan, const ir::Graph& graph, const engine::Loop* loop) {
  return Lowering(graph, loop).finish(plan);
}

std::vector<bool> needed_nodes(const ir::Graph& graph) {
  std::vector<bool> needed(graph.size(), false);
  for (auto id = static_cast<NodeId>(graph.size()); id-- > 0;) {
    const ir::Node& node = graph[id];
    if (node.prim == Prim::Input) continue;
    if (node.held || node.prim == Prim::Check) needed[id] = true;
    if (!needed[id]) continue;
    if (node.prim == Prim::Result) needed[id - 1] = true;
    std::fill_n(needed.begin() + id, ir::result_count(graph, id), true);
    for (const ir::Use& use : node.operands) {
      if (!use.is_scalar()) needed[use.node] = true;
    }
  }
  return needed;
}

}  // namespace treadle::xla
