#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "treadle/tensor.hpp"

// An ONNX graph as it is built. Equal nodes are one node, and those that no output needs are not written.

namespace treadle::onnx {

class Graph;

/// A tensor of a graph. A number has no dimensions.
struct Value {
  static constexpr std::uint64_t kAllVary = ~std::uint64_t{0};

  explicit operator bool() const { return graph != nullptr; }
  int64_t rank() const { return std::ssize(shape); }
  /// Null unless it is the same in every run.
  const Tensor* constant() const;

  /// Null for an optional input that is left out.
  Graph* graph = nullptr;
  std::size_t id = 0;
  DType dtype = DType::Float32;
  /// In the example. It is known for a program's own values and for constants, but not for the steps within a rule.
  Shape shape{};
  /// A bit for each dimension whose size may be another than in the example.
  std::uint64_t varying = kAllVary;
};

using Values = std::vector<Value>;

struct Attribute {
  const char* name;
  std::variant<int64_t, double, std::string, Shape, std::vector<std::string>> value;
};

using Attributes = std::vector<Attribute>;

/// A size, a name for one that varies, or an empty name for one that is not known.
using Size = std::variant<int64_t, std::string>;

class Graph {
 public:
  struct Node {
    std::string type;
    Values inputs;
    Values outputs;
    Attributes attributes;
    std::string name;
  };
  /// An input or an output.
  struct Port {
    std::string name;
    Value value;
    std::vector<Size> sizes;
  };
  struct Wire {
    /// Undefined unless it is a constant.
    Tensor elements{};
    /// The name that it would like.
    std::string name{};
  };

  explicit Graph(int opset) : opset(opset) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value add_input(std::string port, DType dtype, std::vector<Size> sizes);
  /// Comes after the last `require`.
  void add_output(std::string port, const Value& value, std::vector<Size> sizes);
  Values add_node(std::string_view type, const Values& inputs, const Attributes& attributes,
                  const std::vector<DType>& results);

  /// Nothing may write to `elements` afterwards.
  Value constant(const Tensor& elements, std::string weight = {});
  Value constant(const Scalar& number, DType dtype);
  Value constant(const Shape& integers);

  /// Makes a run fail, in a node that is named `complaint`, unless the one bool of `condition` is true.
  void require(const Value& condition, const std::string& complaint);

  const int opset;
  std::string name;
  /// The module that the next nodes come from.
  std::string scope;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// In an order in which they can run.
  std::vector<Node> nodes;
  /// By the id of a value.
  std::vector<Wire> wires;

 private:
  Value new_value(DType dtype, Wire wire);

  /// Nodes and small constants, by a text that says all about them.
  std::unordered_map<std::string, Values> known_;
  /// An empty shape that has passed through each check so far.
  Value checked_;
};

/// The number of `dtype` in `TensorProto.DataType`.
int64_t code_of(DType dtype);

}  // namespace treadle::onnx
