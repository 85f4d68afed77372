#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/base.hpp"
#include "tensor/era.hpp"
#include "treadle/tensor.hpp"

// The graph that ops leave behind for the backward pass. Ops add to it through `Derivative`.

namespace treadle::tape {

class Node;

/// In a list of things to save, stands for a result of the op itself.
struct Output {
  int index = 0;
};

/// An operand or a result that a derivative needs. It holds the storage and its version, never the value.
class Saved {
 public:
  Saved(const Tensor& tensor);
  Saved(const Operand& operand);
  Saved(const Tensor& result, Output output);

  /// Fails if the tensor was overwritten since. A result gets `owner` as its history, if derivatives are recorded.
  Saved unpack(Node& owner) const;

  operator const Tensor&() const { return tensor_; }
  operator Operand() const { return is_scalar_ ? Operand(scalar_) : Operand(tensor_); }

 private:
  void pack();

  Tensor tensor_;
  /// In place of the tensor, if a hook has taken that.
  Ref<Counted> packed_;
  Scalar scalar_;
  std::uint32_t version_ = 0;
  std::int32_t output_ = -1;
  bool is_scalar_ = false;
};

/// Computes the gradient of one input from that of the only result.
struct Rule : Counted {
  virtual Tensor apply(Node& owner, const Tensor& gradient) const = 0;
  bool saves_tensors = false;
};

/// Which inputs need a gradient.
using Needed = SmallVector<bool, 8>;

/// Computes the gradients of all inputs at once. A result's gradient is undefined if nothing used it.
struct JointRule : Counted {
  virtual Tensors apply(Node& owner, const Tensors& gradients, const Needed& needed) const = 0;
  bool saves_tensors = false;
  /// The rule is a user's code, and so must not run inside an `OpCall`.
  bool is_foreign = false;
};

/// One result of a node.
struct Port {
  Ref<Node> node;
  int output = 0;
};

/// Where the gradient of an input goes. It is summed to `shape` and converted to `dtype` and `device` on the way.
struct Edge {
  Port target;
  Shape shape;
  DType dtype = DType::Float32;
  Device device;
  Ref<Rule> rule;
};

struct Hook {
  int output = 0;
  std::function<Tensor(const Tensor&)> function;
};

/// What users attach to a node; rare, so it is kept apart.
struct Observers {
  std::vector<std::shared_ptr<Hook>> hooks;
  /// The sinks of results that retain their gradient, with the index of the result.
  std::vector<Port> retainers;
  /// Under anomaly detection, where the node's op was called.
  std::shared_ptr<const std::string> origin;
};

/// The derivative of one op, or a sink: the place where a tensor's `grad` adds up.
class Node final : public Counted {
 public:
  /// `name` must outlive the node.
  Node(const char* name, int output_count) : name(name), output_count(output_count) {}

  /// Adds an edge to `input`, or an idle one if it needs no gradient.
  void connect(const Tensor& input, Ref<Rule> rule = nullptr);
  Observers& observe();
  /// Drops the saved tensors.
  void release_saved();

  const char* name;
  int output_count;
  bool is_sink = false;
  bool is_released = false;
  const std::uint32_t era = current_era();
  /// Greater than that of every node it leads to, so that the backward pass needs no sorting pass.
  std::uint64_t sequence = 0;
  SmallVector<Edge, 2> edges;
  Ref<JointRule> joint_rule;
  std::unique_ptr<Observers> observers;
  /// Of a sink.
  Tensor grad;
  /// Of the sink of a leaf that is dense in another order than row-major: the layout that its gradient takes.
  std::unique_ptr<Layout> grad_layout;

 private:
  void destroy() const noexcept override;
};

/// Where gradients of `tensor` go; no node if it needs none.
Port port_of(const Tensor& tensor);
/// The sink that holds `tensor.grad()`, made on first use.
Node& sink_of(const Tensor& tensor);
/// Tells the sink of `tensor`, if it has one, the layout that the tensor has now.
void note_layout(const Tensor& tensor);
void set_history(const Tensor& tensor, Port port);

/// That of the last node that this thread has recorded.
std::uint64_t latest_sequence();
/// The derivatives that this thread has recorded, less those that it has deleted.
std::int64_t live_nodes();

}  // namespace treadle::tape
