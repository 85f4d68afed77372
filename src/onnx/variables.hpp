#pragma once

#include <functional>
#include <unordered_map>

#include "onnx/graph.hpp"

namespace treadle::onnx {

/// The tensors of a program, which can be written to, as values of a graph, which cannot. A write through a view is
/// scattered into the tensor that it is a view of, whose other views are then taken again.
class Variables {
 public:
  using Id = std::size_t;
  /// Takes a view of a tensor of any dtype.
  using View = std::function<Value(const Value& base)>;

  /// `example` tells which variables share elements. `weight` is the name of one that must not change.
  Id add(Value value, const Tensor& example, std::string weight = {});
  Id add_view(Value value, const Tensor& example, Id base, View view);

  const Value& read(Id id);
  void write(Id id, const Value& value);

 private:
  struct Variable {
    Value value;
    Tensor example;
    /// Itself, unless it is a view.
    Id base;
    Id root;
    View view{};
    /// How many writes to the root its value has seen.
    int version = 0;
    /// Of a root: why it cannot be written to, if it cannot.
    std::string obstacle{};
  };

  Value positions_of(Id id);

  std::vector<Variable> variables_;
  /// By the address of a storage.
  std::unordered_map<const void*, Id> roots_;
};

}  // namespace treadle::onnx
