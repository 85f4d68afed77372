#include "tensor/tape.hpp"

#include <algorithm>
#include <mutex>

#include "core/blocking.hpp"
#include "core/fail.hpp"
#include "tensor/derivative.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tensor/primitives.hpp"
#include "tensor/sparse_gradient.hpp"
#include "tensor/tracing.hpp"
#include "tensor/views.hpp"

namespace treadle {
namespace tape {
namespace {

/// Each thread counts on its own, and skips ahead when it meets another's nodes.
thread_local constinit std::uint64_t last_sequence = 0;

thread_local constinit std::int64_t live_node_count = 0;

/// The nodes that wait to be deleted, while this thread is deleting one.
thread_local constinit std::vector<const Node*>* doomed = nullptr;

/// A variable has its sink from the start, so only threads that share some other tensor ever meet here.
constinit Lock sink_creation;

}  // namespace

std::uint64_t latest_sequence() { return last_sequence; }

std::int64_t live_nodes() { return live_node_count; }

void Node::connect(const Tensor& input, Ref<Rule> rule) {
  live_node_count += edges.empty();
  Port target = input.defined() ? port_of(input) : Port{};
  if (!target.node) return edges.push_back({});
  sequence = last_sequence = std::max(last_sequence, target.node->sequence) + 1;
  edges.push_back({std::move(target), input.shape(), input.dtype(), input.device(), std::move(rule)});
}

Observers& Node::observe() {
  if (!observers) observers = std::make_unique<Observers>();
  return *observers;
}

void Node::release_saved() {
  const auto release = [&](auto& rule) {
    if (!rule || !rule->saves_tensors) return;
    rule = nullptr;
    is_released = true;
  };
  release(joint_rule);
  for (Edge& edge : edges) release(edge.rule);
}

// Chains reach hundreds of thousands of nodes, which recursion could not delete.
void Node::destroy() const noexcept {
  constexpr int kDeepestRecursion = 32;
  thread_local constinit int depth = 0;
  live_node_count -= !edges.empty();
  if (depth >= kDeepestRecursion) return doomed->push_back(this);
  std::vector<const Node*> waiting;
  if (depth++ == 0) doomed = &waiting;
  delete this;
  while (!waiting.empty()) {
    const Node* next = waiting.back();
    waiting.pop_back();
    delete next;
  }
  --depth;
}

Port port_of(const Tensor& tensor) {
  TensorImpl& self = impl(tensor);
  refresh_view_history(tensor);
  if (self.history.node) return self.history;
  return self.is_variable ? Port{self.sink, 0} : Port{};
}

Node& sink_of(const Tensor& tensor) {
  const std::lock_guard guard(sink_creation);
  Ref<Node>& sink = impl(tensor).sink;
  if (!sink) {
    sink = make_ref<Node>("AccumulateGrad", 1);
    sink->is_sink = true;
  }
  return *sink;
}

void note_layout(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  if (!self.sink) return;
  const bool has_own_order = self.is_variable && !self.layout.is_contiguous() && is_dense(self.layout);
  self.sink->grad_layout =
      has_own_order ? std::make_unique<Layout>(Layout{self.layout.shape, self.layout.strides}) : nullptr;
}

void set_history(const Tensor& tensor, Port port) { impl(tensor).history = std::move(port); }

Ref<Node> joint_node(const char* name, const Tensors& inputs, const Tensors& results) {
  if (std::ranges::none_of(inputs, [](const Tensor& input) { return wants_grad(input); })) return nullptr;
  auto node = make_ref<Node>(name, static_cast<int>(results.size()));
  node->edges.reserve(inputs.size());
  for (const Tensor& input : inputs) node->connect(input);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i].defined() && !is_integral(results[i].dtype())) set_history(results[i], {node, i});
  }
  return node;
}

}  // namespace tape

bool wants_grad(const Operand& input) {
  return input.is_tensor() && input.tensor().defined() && input.tensor().requires_grad() && is_grad_enabled();
}

void Derivative::connect(const Tensor& input, Ref<tape::Rule> rule) {
  if (is_integral(result_.dtype())) return;
  if (!node_) node_ = make_ref<tape::Node>(name_, 1);
  node_->connect(input, std::move(rule));
}

Tensor named(const char* name, Tensor result) {
  const Ref<tape::Node>& node = impl(result).history.node;
  // A result that is one of the op's inputs keeps the name it has.
  if (node && node->sequence == tape::last_sequence && header_of(result).unique()) node->name = name;
  return result;
}

bool Tensor::requires_grad() const {
  const TensorImpl& self = impl(*this);
  return self.is_variable || self.history.node || (is_stale_view(self) && self.base.requires_grad());
}

const Tensor& Tensor::requires_grad_(bool requires_grad) const {
  if (door::is_watched()) return door::call("requires_grad_", {*this, requires_grad}), *this;
  TensorImpl& self = impl(*this);
  if (!is_leaf()) {
    if (!requires_grad) fail("requires_grad: only a leaf's can be turned off; use detach() to leave the graph");
    return *this;
  }
  if (requires_grad) {
    if (is_integral(dtype()))
      fail("requires_grad: only floating and complex tensors can require gradients, not {}", dtype());
    tape::sink_of(*this);
    self.base = self.untracked_base = Tensor();
  }
  // Graphs that were recorded before still lead to the sink.
  if (self.sink) self.sink->is_released = !requires_grad;
  self.is_variable = requires_grad;
  if (requires_grad) tape::note_layout(*this);
  return *this;
}

bool Tensor::is_leaf() const { return impl(*this).is_variable || !requires_grad(); }

std::string Tensor::grad_fn() const { return is_leaf() ? "" : tape::port_of(*this).node->name; }

Tensor Tensor::grad() const {
  const Ref<tape::Node>& sink = impl(*this).sink;
  if (!sink || (!sink->grad.defined() && !sink->joint_rule)) return {};
  forbid_while_tracing("a use of a tensor's `grad`");
  if (const Ref<tape::JointRule> sparse = sink->joint_rule) [[unlikely]] {
    sink->grad = sparse->apply(*sink, {sink->grad}, {})[0];
    sink->joint_rule = nullptr;
  }
  return sink->grad;
}

const tape::SparseGradient* tape::sparse_gradient_of(const Tensor& leaf) {
  const Ref<Node>& sink = impl(leaf).sink;
  return sink && !sink->grad.defined() ? static_cast<const SparseGradient*>(sink->joint_rule.get()) : nullptr;
}

void Tensor::set_grad(const Tensor& grad) const {
  const Ref<tape::Node>& sink = impl(*this).sink;
  if (!grad.defined()) {
    if (!sink) return;
    sink->grad = grad;
    sink->joint_rule = nullptr;
    return;
  }
  forbid_while_tracing("an assignment to a tensor's `grad`");
  if (grad.is_same(*this)) fail("grad: a tensor cannot be its own gradient");
  if (grad.shape() != shape() || grad.dtype() != dtype() || grad.device() != device()) {
    fail("grad: a {} {} gradient on {} does not fit a {} {} tensor on {}", grad.dtype(), grad.shape(), grad.device(),
         dtype(), shape(), device());
  }
  tape::sink_of(*this).grad = grad;
  sink->joint_rule = nullptr;
}

void Tensor::retain_grad() const {
  if (!requires_grad()) fail("retain_grad: the tensor does not require grad");
  if (is_leaf()) return;
  const tape::Port port = tape::port_of(*this);
  const Ref sink(&tape::sink_of(*this));
  std::vector<tape::Port>& retainers = port.node->observe().retainers;
  if (std::ranges::count(retainers, sink, &tape::Port::node) == 0) retainers.push_back({sink, port.output});
}

}  // namespace treadle
