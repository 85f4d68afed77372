#include "ir/verify.hpp"

#include <gtest/gtest.h>

#include "treadle/error.hpp"

namespace treadle::ir {
namespace {

using enum DType;

struct Array {
  Shape shape;
  DType dtype = Float32;
};

/// One primitive, with an input for each operand.
Graph call(Prim prim, const std::vector<Array>& operands, const std::vector<Array>& results,
           const Attributes& attributes = {}) {
  Graph graph;
  std::vector<Use> uses;
  for (const auto& [shape, dtype] : operands) {
    uses.push_back({static_cast<NodeId>(graph.size()), kNone, dtype, Layout::dense(shape)});
    graph.push_back({Prim::Input, dtype, true, {numel(shape)}, {}, {}});
  }
  graph.push_back({prim, results[0].dtype, true, results[0].shape, uses, attributes});
  for (std::size_t i = 1; i < results.size(); ++i)
    graph.push_back({Prim::Result, results[i].dtype, true, results[i].shape, {}, {}});
  return graph;
}

bool is_accepted(const Graph& graph) {
  try {
    verify(graph, 0);
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Value);
    return false;
  }
}

/// In each, no size of any operand or result can double, and no dtype can change, on its own.
std::vector<Graph> tight_calls() {
  const Array status{{2}, Int32};
  const Array square{{2, 3, 3}};
  const Array image{{2, 4, 7, 5}};
  const Array weight{{6, 2, 3, 2}};
  const Array output{{2, 6, 4, 4}};
  const Attributes convolution = Window{{3, 2}, {2, 1}, {1, 0}, {1, 1}, 2}.attributes();
  const Attributes pooling = Window{{2, 2}, {2, 2}}.attributes();
  return {
      call(Prim::Add, {{{2, 3}}, {{2, 3}}}, {{{2, 3}}}),
      call(Prim::Lt, {{{3}}, {{3}}}, {{{3}, Bool}}),
      call(Prim::Select, {{{3}, Bool}, {{3}}, {{3}}}, {{{3}}}),
      call(Prim::Check, {{{3}, Int64}, {{3}, Bool}}, {{{3}, Int64}}, {1}),
      call(Prim::Complex, {{{3}}, {{3}}}, {{{3}, Complex64}}),
      call(Prim::ReduceMax, {{{2, 3, 4}}}, {{{2, 4}}}, {2, 3, 4}),
      call(Prim::ScanSum, {{{2, 3}}}, {{{2, 3}}}, {2, 3, 1}),
      call(Prim::Scatter, {{{8}}, {{3}, Int64}, {{3, 2}}}, {{{8}}}, {2, 1}),
      call(Prim::Matmul, {{{2, 3, 4}}, {{2, 4, 5}}}, {{{2, 3, 5}}}, {0}),
      call(Prim::Conv, {image, weight}, {output}, convolution),
      call(Prim::ConvInputGrad, {output, weight}, {image}, convolution),
      call(Prim::ConvWeightGrad, {image, output}, {weight}, convolution),
      call(Prim::MaxPool, {{{2, 4, 6}}}, {{{2, 2, 3}}, {{2, 2, 3}, Int32}}, pooling),
      call(Prim::MaxPoolGrad, {{{2, 2, 3}}, {{2, 2, 3}, Int32}}, {{{2, 4, 6}}}, pooling),
      call(Prim::SumPoolGrad, {{{2, 2, 3}}}, {{{2, 4, 6}}}, pooling),
      call(Prim::Lu, {{{2, 3, 5}}}, {{{2, 3, 5}}, {{2, 3}, Int32}, status}),
      call(Prim::Cholesky, {square}, {square, status}),
      call(Prim::TriangularSolve, {square, {{2, 3, 5}}}, {{{2, 3, 5}}}, {1, 0}),
      call(Prim::Qr, {{{2, 5, 3}}}, {{{2, 5, 5}}, {{2, 5, 3}}}),
      call(Prim::Eigh, {square}, {{{2, 3}}, square, status}, {1}),
      call(Prim::Svd, {{{2, 5, 3}}}, {{{2, 3}}, {{2, 5, 3}}, square, status}, {1}),
  };
}

TEST(Verify, RefusesEachSingleChangeToASignature) {
  for (const Graph& valid : tight_calls()) {
    const auto id = static_cast<NodeId>(std::ranges::count(valid, Prim::Input, &Node::prim));
    SCOPED_TRACE(describe(valid, id));
    ASSERT_TRUE(is_accepted(valid));
    const auto accepts = [&](const auto& change) {
      Graph graph = valid;
      change(graph);
      return is_accepted(graph);
    };
    // An operand changes together with its input, so that only the primitive's own rule is broken.
    const auto retype = [&](NodeId node, const Shape& shape, DType dtype) {
      return [=](Graph& graph) {
        graph[node].dtype = dtype;
        graph[node].shape = shape;
        if (node < id) graph[id].operands[node] = {node, kNone, dtype, Layout::dense(shape)};
      };
    };
    for (NodeId node = 0; node < std::ssize(valid); ++node) {
      const Shape& shape = node < id ? valid[id].operands[node].shape() : valid[node].shape;
      for (std::size_t d = 0; d < shape.size(); ++d) {
        Shape larger = shape;
        larger[d] *= 2;
        EXPECT_FALSE(accepts(retype(node, larger, valid[node].dtype))) << "node " << node << ", dimension " << d;
      }
      for (int number = 0; number <= kDTypeCount; ++number) {
        const auto dtype = static_cast<DType>(number);
        EXPECT_EQ(accepts(retype(node, shape, dtype)), dtype == valid[node].dtype) << node << ", dtype " << number;
      }
    }
    EXPECT_FALSE(accepts([&](Graph& graph) { graph[id].operands.pop_back(); }));
    EXPECT_FALSE(accepts([&](Graph& graph) { graph[id].operands.push_back(valid[id].operands[0]); }));
    EXPECT_FALSE(accepts([&](Graph& graph) { graph[id].attributes.push_back(0); }));
    EXPECT_FALSE(accepts([](Graph& graph) { graph.push_back({Prim::Result, Int32, true, {2}, {}, {}}); }));
    for (std::size_t i = 0; i < valid[id].attributes.size(); ++i)
      EXPECT_FALSE(accepts([&](Graph& graph) { graph[id].attributes[i] = -1; })) << "attribute " << i;
  }
}

TEST(Verify, BoundsTheOffsetsOfAView) {
  Graph graph = call(Prim::Copy, {{{20}}}, {{{2, 3}}});
  graph[1].operands[0] = {0, 0, Float32, {{2, 3}, {10, -2}}};
  const OffsetBounds bounds = verify(graph, 1);
  for (const Word offset : {4, 9}) EXPECT_NO_THROW(bounds.verify({&offset, 1}));
  for (const Word offset : {Word{3}, Word{10}, INT64_MIN, INT64_MAX}) EXPECT_THROW(bounds.verify({&offset, 1}), Error);
  EXPECT_THROW(bounds.verify({}), Error);

  // These would reach only the first element, if products wrapped.
  graph[1].shape = {257};
  graph[1].operands[0].layout = {{257}, {int64_t{1} << 56}};
  EXPECT_THROW(verify(graph, 1), Error);
  EXPECT_THROW(verify_shape({int64_t{1} << 32, int64_t{1} << 32}), Error);
}

}  // namespace
}  // namespace treadle::ir
