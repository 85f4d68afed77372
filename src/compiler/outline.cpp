#include "compiler/outline.hpp"

#include <map>

#include "core/geometry.hpp"

namespace treadle::compiler {
namespace {

/// The length of the rows along which `use` repeats each element of `source`, or 0 if it does something else.
int64_t spread_length(const ir::Use& use, const ir::Node& source) {
  const Layout view = coalesce(use.layout);
  const int64_t rows = numel(source.shape);
  const bool one_row = view.shape.size() == 1 && rows == 1;
  const bool many_rows = view.shape.size() == 2 && view.shape[0] == rows && view.strides[0] == 1;
  return (one_row || many_rows) && view.strides.back() == 0 ? view.shape.back() : 0;
}

Schedule schedule_of(const ir::Fold& fold) {
  if (fold.inner > 1) return Schedule::Columns;
  return fold.length <= kShortRow ? Schedule::ShortRows : Schedule::LongRows;
}

}  // namespace

Outline::Outline(const ir::Graph& graph) {
  std::map<std::pair<int64_t, int64_t>, std::int32_t> fold_ids;
  const auto fold_id = [&](int64_t length, int64_t inner) {
    return fold_ids.try_emplace({length, inner}, static_cast<std::int32_t>(fold_ids.size())).first->second;
  };
  const auto outline_of = [&](const ir::Use& use) -> Operand {
    if (use.is_scalar()) return {ir::kNone, Access::Scalar, ir::kNone, use.dtype};
    if (use.is_whole()) return {use.node, Access::Whole};
    const int64_t length = ir::is_fusible(graph[use.node].prim) ? spread_length(use, graph[use.node]) : 0;
    if (length > 0 && length <= kShortRow) return {use.node, Access::Spread, fold_id(length, 1)};
    return {use.node, Access::Strided};
  };

  nodes.reserve(graph.size());
  operands.reserve(2 * graph.size());
  for (const ir::Node& source : graph) {
    Node node{source.prim, source.dtype, source.held && source.prim != ir::Prim::Input};
    const bool is_lookup = source.prim == ir::Prim::Gather && source.attributes[0] == 1;
    if (ir::is_elementwise(source.prim) || is_lookup) node.schedule = Schedule::Map;
    if (ir::is_reduction(source.prim)) {
      const ir::Fold fold = ir::Fold::from(source.attributes);
      node.schedule = schedule_of(fold);
      node.fold = fold_id(fold.length, fold.inner);
    }
    node.first_operand = static_cast<std::int32_t>(operands.size());
    node.operand_count = static_cast<std::int32_t>(source.operands.size());
    for (const ir::Use& use : source.operands) operands.push_back(outline_of(use));
    if (is_lookup) operands[node.first_operand] = {source.operands[0].node, Access::Table};
    nodes.push_back(node);
  }
}

std::vector<ir::Word> Outline::key() const {
  const auto word = [](auto field) { return static_cast<ir::Word>(field); };
  std::vector<ir::Word> words;
  words.reserve(nodes.size() + operands.size());
  for (ir::NodeId id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    words.push_back(word(node.prim) | word(node.dtype) << 8 | word(node.held) << 16 | word(node.schedule) << 20 |
                    word(node.operand_count) << 24 | word(node.fold + 1) << 32);
    for (const Operand& operand : operands_of(id)) {
      words.push_back(word(operand.access) | word(operand.scalar_dtype) << 3 | word(operand.node + 1) << 8 |
                      word(operand.fold + 1) << 32);
    }
  }
  return words;
}

}  // namespace treadle::compiler
