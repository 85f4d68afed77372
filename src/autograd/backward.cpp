#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "autograd/after_backward.hpp"
#include "autograd/anomaly.hpp"
#include "autograd/forward_mode.hpp"
#include "core/blocking.hpp"
#include "core/pointer_map.hpp"
#include "ops/support.hpp"
#include "tensor/batching.hpp"
#include "tensor/order.hpp"
#include "tensor/placement.hpp"
#include "tensor/sparse_gradient.hpp"
#include "treadle/autograd.hpp"

namespace treadle {
namespace autograd {
namespace {

using tape::Edge;
using tape::Node;
using tape::Port;

/// Threads that share a parameter add to its gradient in turn.
Lock& lock_of(const Node& sink) {
  struct alignas(64) Padded {
    Lock lock;
  };
  static constinit std::array<Padded, 64> locks;
  return locks[reinterpret_cast<std::uintptr_t>(&sink) / sizeof(Node) % locks.size()].lock;
}

void add_to_grad(Node& sink, const Tensor& gradient) {
  const OpCall call("AccumulateGrad");
  if (is_batched(gradient)) fail("vmap: backward() cannot give each example a `grad`; use func.grad");
  const std::lock_guard guard(lock_of(sink));
  if (!sink.grad.defined()) {
    const Layout* layout = sink.grad_layout.get();
    sink.grad = layout && layout->shape == gradient.shape() ? with_layout(clone(gradient), *layout) : clone(gradient);
  } else if (is_grad_enabled() || sink.grad.requires_grad() || may_overlap_itself(layout_of(sink.grad))) {
    sink.grad = sink.grad + gradient;
  } else {
    sink.grad += gradient;
  }
}

void accumulate(Node& sink, const Tensor& gradient) {
  add_to_grad(sink, gradient);
  if (!sink.observers) return;
  for (const auto& hook : std::vector(sink.observers->hooks)) {
    if (const Hook function = hook->function; function && hook->output == kAccumulated) function(gradient);
  }
}

Tensor fit(Tensor gradient, const Edge& edge) {
  if (gradient.shape() != edge.shape) {
    if (!broadcasts_to(edge.shape, gradient.shape())) {
      fail("a gradient of shape {} does not fit its input of shape {}", gradient.shape(), edge.shape);
    }
    gradient = sum_to_size(gradient, edge.shape);
  }
  if (gradient.dtype() != edge.dtype) gradient = (is_complex(edge.dtype) ? gradient : real(gradient)).to(edge.dtype);
  if (gradient.device() != edge.device) gradient = gradient.to(edge.device);
  return gradient;
}

Tensor checked(Tensor gradient, std::size_t position) {
  if (checks_for_nan.load(std::memory_order_relaxed) && gradient.defined()) [[unlikely]]
    require_no_nan(gradient, position);
  return gradient;
}

// Within a `vmap` that has returned, each example has a gradient of its own, and one that is not batched is their sum.

/// `gradient`, summed over those levels that began after `era`.
Tensor summed_since(std::uint32_t era, Tensor gradient) {
  for (const Level level : levels_of(gradient)) {
    if (level.id > era && !is_open(level)) gradient = sum(stack_examples(gradient, 0, level), 0);
  }
  return gradient;
}

/// `gradient` as each example's share, for those levels that only `other` has.
Tensor shared_like(const Tensor& other, Tensor gradient) {
  const Levels own = levels_of(gradient);
  for (const Level level : levels_of(other)) {
    if (!is_open(level) && std::ranges::count(own, level) == 0) gradient = gradient / level.size;
  }
  return gradient;
}

bool retains_grad(const Tensor& tensor) {
  const Port port = tape::port_of(tensor);
  if (!port.node || !port.node->observers) return false;
  const Node* sink = &tape::sink_of(tensor);
  return std::ranges::any_of(port.node->observers->retainers,
                             [&](const Port& each) { return each.node.get() == sink; });
}

/// One walk through the graph, from the latest node to the earliest.
class Pass {
 public:
  explicit Pass(const Options& options)
      : retains_(forward_levels > 0 || options.retain_graph.value_or(options.create_graph)),
        mode_(forward_levels > 0 || options.create_graph) {
    forbid_while_tracing("backward() (it does record autograd.grad)");
  }

  /// Limits the pass to what leads to `inputs`, and collects their gradients in place of accumulating any.
  void aim_at(const Tensors& inputs, std::span<const Tensor> outputs) {
    const OpCall call("grad");
    if (inputs.empty()) fail("`inputs` is empty");
    for (const Tensor& input : inputs) {
      targets_.push_back(tape::port_of(input));
      if (!targets_.back().node) fail("one of the differentiated tensors does not require grad");
      target_indices_.emplace(targets_.back().node.get(), targets_.size() - 1);
    }
    collected_.resize(inputs.size());
    for (const Tensor& output : outputs) explore(tape::port_of(output).node.get());
  }

  Tensors run(std::span<const Tensor> outputs, std::span<const Tensor> gradients) {
    const CompoundCall call;
    seed(outputs, gradients);
    while (!queue_.empty()) {
      std::pop_heap(queue_.begin(), queue_.end());
      Pending& next = pending_[-queue_.back().second];
      queue_.pop_back();
      Node& node = *next.node;
      try {
        visit(node, std::move(next.gradients));
      } catch (const Error& error) {
        if (!node.observers || !node.observers->origin) throw;
        throw Error(error.kind(), fmt::format("{}. {}", error.what(), *node.observers->origin));
      }
    }
    PassScope::end_walk();
    return std::move(collected_);
  }

 private:
  using Gradients = SmallVector<Tensor, 1>;

  struct Pending {
    Ref<Node> node;
    Gradients gradients;
  };

  bool is_aimed() const { return !targets_.empty(); }
  bool is_wanted(const Edge& edge) const {
    const Node* node = edge.target.node.get();
    return node && (!is_aimed() || leads_to_target_.at(node) || target_indices_.contains(node));
  }

  /// Finds the nodes from which an edge leads on to a target.
  void explore(const Node* root) {
    std::vector<std::pair<const Node*, std::size_t>> path;
    if (root && leads_to_target_.emplace(root, false).second) path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [node, next_edge] = path.back();
      if (next_edge == node->edges.size()) {
        leads_to_target_[node] = std::ranges::any_of(node->edges, [&](const Edge& edge) { return is_wanted(edge); });
        path.pop_back();
        continue;
      }
      const Node* child = node->edges[next_edge++].target.node.get();
      if (child && leads_to_target_.emplace(child, false).second) path.emplace_back(child, 0);
    }
  }

  void seed(std::span<const Tensor> outputs, std::span<const Tensor> gradients) {
    const OpCall call("backward");
    if (!gradients.empty() && gradients.size() != outputs.size()) {
      fail("got {} gradients for {} outputs", gradients.size(), outputs.size());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = outputs[i];
      const Edge edge{tape::port_of(output), output.shape(), output.dtype(), output.device(), nullptr};
      if (!edge.target.node) fail("element {} of tensors does not require grad and does not have a grad_fn", i);
      if (gradients.empty() || !gradients[i].defined()) {
        if (output.numel() != 1 || is_complex(output.dtype())) {
          fail("grad can be implicitly created only for real scalar outputs, not {} {}", output.dtype(),
               output.shape());
        }
        send(edge, prim::fill(output.shape(), 1, output.dtype(), output.device()));
      } else {
        if (gradients[i].shape() != output.shape()) {
          fail("gradient {} has the shape {}, but its output has the shape {}", i, gradients[i].shape(),
               output.shape());
        }
        send(edge, gradients[i]);
      }
    }
  }

  void send(const Edge& edge, Tensor gradient) {
    if (!gradient.defined()) return;
    gradient = fit(std::move(gradient), edge);
    const auto& [node, output] = edge.target;
    if (current_era() != 0) gradient = summed_since(node->is_sink ? 0 : node->era, std::move(gradient));
    std::int32_t& index = index_of_[node.get()];
    if (index == PointerMap::kAbsent) {
      index = static_cast<std::int32_t>(pending_.size());
      pending_.push_back({node, Gradients(node->output_count, Tensor())});
      queue_.push_back({node->sequence, -index});
      std::push_heap(queue_.begin(), queue_.end());
    }
    Tensor& total = pending_[index].gradients[output];
    if (!total.defined()) {
      total = std::move(gradient);
    } else {
      total = current_era() == 0 ? total + gradient : shared_like(gradient, total) + shared_like(total, gradient);
    }
  }

  void run_hooks(const Node& node, Gradients& gradients) const {
    // Copies, because a hook may add another or remove itself.
    for (const auto& hook : std::vector(node.observers->hooks)) {
      if (hook->output == kAccumulated) continue;
      const Hook function = hook->function;
      Tensor& gradient = gradients[hook->output];
      if (!gradient.defined() || !function) continue;
      // The gradient may be another tensor's too, or a broadcast one, and the hook may write to it.
      gradient = clone(gradient);
      Tensor replacement = function(gradient);
      if (!replacement.defined()) continue;
      if (replacement.shape() != gradient.shape() || replacement.dtype() != gradient.dtype()) {
        fail("backward: a hook turned a {} {} gradient into a {} {} one", gradient.dtype(), gradient.shape(),
             replacement.dtype(), replacement.shape());
      }
      gradient = std::move(replacement);
    }
    for (const auto& [sink, output] : node.observers->retainers) {
      if (gradients[output].defined() && !sink->unique()) accumulate(*sink, gradients[output]);
    }
  }

  void visit(Node& node, Gradients gradients) {
    if (node.observers && !is_transposing) run_hooks(node, gradients);
    if (is_aimed()) {
      const auto [first, last] = target_indices_.equal_range(&node);
      for (auto entry = first; entry != last; ++entry)
        if (const Tensor& found = gradients[targets_[entry->second].output]; found.defined())
          collected_[entry->second] = summed_since(0, found);
      if (!leads_to_target_.at(&node)) return;
    }
    if (node.is_sink) {
      // A sink is released while its tensor wants no gradient.
      if (!node.is_released) accumulate(node, gradients[0]);
      return;
    }
    if (node.is_released) {
      fail(
          "{}: trying to backward through the graph a second time, but its saved tensors have been freed; pass "
          "retain_graph=True the first time",
          node.name);
    }
    for (const Tensor& gradient : gradients) {
      if (gradient.defined()) placement_.device = gradient.device();
    }
    if (node.joint_rule && node.joint_rule->is_foreign) return apply(node, gradients);
    const OpCall call(node.name);
    apply(node, gradients);
  }

  /// Hooks, transforms and higher derivatives get a dense one.
  bool takes_sparse_gradient(const Node& node, const Tensor& gradient) const {
    const bool is_hooked = node.observers && !node.observers->hooks.empty();
    return node.is_sink && !node.is_released && !is_hooked && !is_aimed() && !is_grad_enabled() &&
           !is_batched(gradient);
  }

  void apply(Node& node, Gradients& gradients) {
    if (node.joint_rule) {
      Needed needed;
      for (const Edge& edge : node.edges) needed.push_back(is_wanted(edge));
      Tensors results = Ref(node.joint_rule)->apply(node, {gradients.begin(), gradients.end()}, needed);
      const OpCall call(node.name);
      for (std::size_t i = 0; i < std::min(results.size(), needed.size()); ++i) {
        if (needed[i]) send(node.edges[i], checked(std::move(results[i]), i));
      }
    } else if (node.name == tape::kSparseRows && takes_sparse_gradient(*node.edges[0].target.node, gradients[0])) {
      Node& sink = *node.edges[0].target.node;
      const std::lock_guard guard(lock_of(sink));
      static_cast<const tape::RowsRule&>(*node.edges[0].rule).add_to(sink, node, gradients[0]);
    } else {
      for (const Edge& edge : node.edges) {
        if (is_wanted(edge)) send(edge, checked(edge.rule->apply(node, gradients[0]), &edge - node.edges.data()));
      }
    }
    // Before the node's call ends and perhaps flushes, so that what is dead by now is not stored.
    gradients.clear();
    if (!retains_) node.release_saved();
  }

  const bool retains_;
  const GradMode mode_;
  const Autocast no_cpu_autocast_{DeviceType::Cpu, std::nullopt};
  const Autocast no_cuda_autocast_{DeviceType::Cuda, std::nullopt};
  const Autocast no_xla_autocast_{DeviceType::Xla, std::nullopt};
  const Autocast no_remote_autocast_{DeviceType::Remote, std::nullopt};
  const door::Scope no_origins_{door::Stage::Anomalies, nullptr};
  /// An op in a shard may have saved tensors of other devices.
  Placement placement_{kCpu};

  SmallVector<Pending, 16> pending_;
  PointerMap index_of_;
  /// A heap of sequence numbers and negated indices of `pending_`: equals run in the order that they got a gradient.
  SmallVector<std::pair<std::uint64_t, std::int32_t>, 16> queue_;

  std::vector<Port> targets_;
  std::unordered_multimap<const Node*, std::size_t> target_indices_;
  std::unordered_map<const Node*, bool> leads_to_target_;
  Tensors collected_;
};

}  // namespace

void backward(const Tensors& outputs, const Tensors& gradients, const Options& options, const Tensors& inputs) {
  PassScope scope;
  Pass pass(options);
  if (!inputs.empty()) pass.aim_at(inputs, outputs);
  const Tensors found = pass.run(outputs, gradients);
  for (auto input = inputs.begin(); input != inputs.end(); ++input) {
    const bool is_repeat =
        std::any_of(inputs.begin(), input, [&](const Tensor& earlier) { return earlier.is_same(*input); });
    const Tensor& gradient = found[input - inputs.begin()];
    if (gradient.defined() && !is_repeat && !retains_grad(*input)) accumulate(tape::sink_of(*input), gradient);
  }
  scope.finish();
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& gradients, const Options& options) {
  if (is_tracing())
    return door::call("grad",
                      {outputs, inputs, gradients, options.retain_graph, options.create_graph, options.allow_unused});
  const PassScope scope;
  Pass pass(options);
  pass.aim_at(inputs, outputs);
  Tensors found = pass.run(outputs, gradients);
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].defined()) {
      found[i] = clone(found[i]);
    } else if (!options.allow_unused) {
      fail("grad: input {} appears to not have been used in the graph; pass allow_unused=True if that is intended", i);
    }
  }
  return found;
}

}  // namespace autograd

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  autograd::PassScope scope;
  autograd::Pass({.retain_graph = retain_graph}).run({this, 1}, {&gradient, 1});
  scope.finish();
}

}  // namespace treadle
