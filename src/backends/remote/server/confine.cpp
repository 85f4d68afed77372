#include "backends/remote/server/confine.hpp"

#include "core/geometry.hpp"

namespace treadle::remote {
namespace {

using ir::NodeId;
using ir::Prim;
using ir::Use;
using enum DType;

class Confiner {
 public:
  Confiner(const ir::Graph& original, std::size_t argument_count)
      : original_(original), argument_count_(argument_count) {}

  Confined run() && {
    for (NodeId id = 0; id < std::ssize(original_); id += ir::result_count(original_, id)) rewrite(id);
    for (NodeId id = 0; id < std::ssize(original_); ++id) out_.graph[out_.place_of[id]].held = original_[id].held;
    if (out_.faults) out_.graph[out_.faults->id.result].held = out_.graph[out_.faults->value.result].held = true;
    return std::move(out_);
  }

 private:
  void rewrite(NodeId id) {
    ir::Node node = original_[id];
    for (Use& use : node.operands) {
      if (!use.is_scalar()) use.node = out_.place_of[use.node];
    }
    if (node.prim == Prim::Empty) return out_.place_of.push_back(zeros(node.dtype, node.shape).node);
    if (node.prim == Prim::Check) return out_.place_of.push_back(check(node).node);
    if (node.prim == Prim::Gather || node.prim == Prim::Scatter)
      node.operands[1] = clamp(node.operands[1], 0, numel(node.operands[0].shape()) - node.attributes[0]);
    if (node.prim == Prim::MaxPoolGrad) node.operands[1] = clamp(node.operands[1], -1, numel(node.shape, 1, 3) - 1);

    std::vector<Use> results{add(node)};
    for (int i = 1; i < ir::result_count(original_, id); ++i) results.push_back(add(original_[id + i]));
    if (node.prim == Prim::ArgSort && node.attributes[1] < node.shape[1]) {
      const Use columns = map(Prim::Iota, Int64, {node.shape[1]}, {});
      const Use wanted = map(Prim::Lt, Bool, columns.shape(), {columns, constant(node.attributes[1], Int64)});
      results[0] = only_where(spread(wanted, node.shape, 1), results[0]);
    } else if (node.prim == Prim::Eigh || node.prim == Prim::Eig || node.prim == Prim::Svd) {
      const Use succeeded = map(Prim::Eq, Bool, results.back().shape(), {results.back(), constant(0, Int32)});
      for (Use& result : std::span(results).first(results.size() - 1))
        result = only_where(spread(succeeded, result.shape(), 0), result);
    }
    for (const Use& result : results) out_.place_of.push_back(result.node);
  }

  Use check(const ir::Node& node) {
    const Use& ok = node.operands[1];
    const Use& x = node.operands[0];
    const Use wide = x.dtype == Int64 ? x : map(Prim::Cast, Int64, node.shape, {x});
    const Use least = minimum(map(Prim::Select, Int64, node.shape, {ok, constant(INT64_MAX, Int64), wide}));
    const Use all_ok = minimum(map(Prim::Cast, Int64, node.shape, {ok}));
    const Use passes = map(Prim::Ne, Bool, {1}, {all_ok, constant(0, Int64)});
    const Use fault = map(Prim::Select, Int64, {1}, {passes, constant(0, Int64), constant(node.attributes[0], Int64)});

    if (!out_.faults) {
      const NodeId id = map(Prim::Input, Int64, {1}, {}).node;
      const NodeId value = map(Prim::Input, Int64, {1}, {}).node;
      out_.faults = {{id, id}, {value, value}};
    }
    NodeId& id = out_.faults->id.result;
    NodeId& value = out_.faults->value.result;
    const Use is_first = map(Prim::Eq, Bool, {1}, {whole(id), constant(0, Int64)});
    id = map(Prim::Select, Int64, {1}, {is_first, fault, whole(id)}).node;
    value = map(Prim::Select, Int64, {1}, {is_first, least, whole(value)}).node;
    return only_where(ok, x);
  }

  Use clamp(const Use& x, int64_t lowest, int64_t highest) {
    const Use raised = map(Prim::Max, x.dtype, x.shape(), {x, constant(lowest, x.dtype)});
    return map(Prim::Min, x.dtype, x.shape(), {raised, constant(highest, x.dtype)});
  }

  Use zeros(DType dtype, const Shape& shape) {
    const Use zero = constant(0, real_dtype(dtype));
    return is_complex(dtype) ? map(Prim::Complex, dtype, shape, {zero, zero}) : map(Prim::Copy, dtype, shape, {zero});
  }

  Use only_where(const Use& condition, const Use& x) {
    const Use zero = is_complex(x.dtype) ? zeros(x.dtype, x.shape()) : constant(0, x.dtype);
    return map(Prim::Select, x.dtype, x.shape(), {condition, x, zero});
  }

  Use minimum(const Use& x) {
    const int64_t count = numel(x.shape());
    const ir::Attributes fold = ir::Fold{1, count, 1}.attributes();
    return count == 1 ? whole(x.node, {1}) : add({Prim::ReduceMin, x.dtype, false, {1}, {x}, fold});
  }

  /// A vector, repeated along all dimensions of `shape` but `dim`.
  Use spread(const Use& vector, const Shape& shape, int dim) {
    Use view = constant(0, vector.dtype);
    view.node = vector.node;
    view.layout = {shape, Strides(shape.size(), 0)};
    view.layout.strides[dim] = 1;
    return view;
  }

  /// A scalar. An integer of any width starts with the bytes of the word, and 0 is 0 in any dtype.
  Use constant(ir::Word word, DType dtype) {
    out_.constants.push_back(word);
    return {ir::kNone, static_cast<std::int32_t>(argument_count_ + out_.constants.size() - 1), dtype, {}};
  }

  Use map(Prim prim, DType dtype, const Shape& shape, std::vector<Use> operands) {
    for (Use& use : operands) {
      if (use.is_scalar()) use.layout = Layout::dense(shape);
    }
    return add({prim, dtype, false, shape, std::move(operands), {}});
  }

  Use add(ir::Node node) {
    node.held = false;
    out_.graph.push_back(std::move(node));
    return whole(static_cast<NodeId>(out_.graph.size()) - 1);
  }

  Use whole(NodeId id, const Shape& shape) const { return {id, ir::kNone, out_.graph[id].dtype, Layout::dense(shape)}; }
  Use whole(NodeId id) const { return whole(id, out_.graph[id].shape); }

  const ir::Graph& original_;
  std::size_t argument_count_;
  Confined out_;
};

}  // namespace

Confined confine(const ir::Graph& graph, std::size_t argument_count) { return Confiner(graph, argument_count).run(); }

}  // namespace treadle::remote
