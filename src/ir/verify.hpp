#pragma once

#include <span>
#include <vector>

#include "ir/graph.hpp"

// The rules of primitive.hpp, for graphs that come from elsewhere. Back ends take them for granted. What they take for
// granted of the *data*, which is the range of the indices of `Gather`, `Scatter` and `MaxPoolGrad`, cannot be seen
// here.

namespace treadle::ir {

/// The offsets at which a graph's views lie within their sources.
class OffsetBounds {
 public:
  explicit OffsetBounds(std::size_t argument_count) : argument_count_(argument_count) {}

  void add(std::int32_t argument, Word lowest, Word highest) { bounds_.push_back({argument, lowest, highest}); }
  /// Throws `ErrorKind::Value` unless the graph may run with these.
  void verify(std::span<const Word> arguments) const;

 private:
  struct Bound {
    std::int32_t argument;
    Word lowest;
    Word highest;
  };

  std::size_t argument_count_;
  std::vector<Bound> bounds_;
};

/// Throws `ErrorKind::Value`, with the node and the rule that it breaks. Any field may hold any value.
OffsetBounds verify(const Graph& graph, std::size_t argument_count);

/// Throws `ErrorKind::Value` unless `shape` has elements, and no more of them than can be addressed.
void verify_shape(const Shape& shape);

/// Likewise, unless `prim` is one that `Backend::supports` is asked about, and may have such a first operand.
void verify_first_operand(Prim prim, DType dtype, const Shape& shape);

}  // namespace treadle::ir
