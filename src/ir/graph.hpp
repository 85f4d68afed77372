#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base.hpp"
#include "ir/primitive.hpp"
#include "treadle/dtype.hpp"

namespace treadle::ir {

using NodeId = std::int32_t;
inline constexpr std::int32_t kNone = -1;

/// A run-time argument: an offset in elements, or a scalar whose bytes come first. Plans never depend on these.
using Word = std::int64_t;

/// An operand: a scalar, or a strided view of an earlier node's flat result.
struct Use {
  /// `kNone` for a scalar.
  NodeId node = kNone;
  /// The index of the `Word` that holds the scalar or the view's offset. `kNone` if the view is the whole result in
  /// row-major order, though perhaps in another shape.
  std::int32_t argument = kNone;
  DType dtype = DType::Float32;
  /// The offset in here is always 0. The strides of a `Copy` may be negative.
  Layout layout;

  bool is_scalar() const { return node == kNone; }
  bool is_whole() const { return argument == kNone; }
  const Shape& shape() const { return layout.shape; }
};

struct Node {
  Prim prim = Prim::Input;
  DType dtype = DType::Float32;
  /// Something outside the batch holds the value: a result must be stored, and an input must not be overwritten.
  bool held = false;
  Shape shape;
  std::vector<Use> operands;
  Attributes attributes;

  std::size_t bytes() const { return static_cast<std::size_t>(numel(shape)) * itemsize(dtype); }
};

/// A batch of primitives with concrete sizes, in the order of recording.
using Graph = std::vector<Node>;

/// The results of node `id` are the nodes [id, id + count).
int result_count(const Graph& graph, NodeId id);

/// "%3 = add(%1, $0) float32[64, 10]"
std::string describe(const Graph& graph, NodeId id);

}  // namespace treadle::ir
