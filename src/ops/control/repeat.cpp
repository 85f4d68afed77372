#include <algorithm>

#include "core/interrupt.hpp"
#include "core/warning.hpp"
#include "engine/engine.hpp"
#include "engine/repetition.hpp"
#include "engine/thread_state.hpp"
#include "ops/control/shard.hpp"
#include "ops/support.hpp"
#include "tensor/impl.hpp"
#include "treadle/control.hpp"

// No `OpCall` is open while the body runs: its ops are the user's own.

namespace treadle {
namespace {

using Values = std::vector<Ref<engine::Value>>;

constexpr std::string_view kNeedsGradients = "records derivatives";

/// The rounds of one call of `repeat`.
class Rounds {
 public:
  Rounds(int64_t count, const Function& body, const Tensors& inputs) : left_(count), body_(body) {
    const OpCall call("repeat");
    if (count < 0) fail(ErrorKind::Value, "`count` must be at least 0, not {}", count);
    const Shard* shard = current_shard();
    for (const Tensor& input : inputs) {
      const Tensor x = shard ? input.to(shard->device) : input;
      carried_.push_back(wants_grad(x) ? clone(x) : prim::unary(Prim::Copy, x));
      types_.push_back({x.shape(), x.dtype(), x.device()});
    }
  }

  Tensors run() {
    unroll_into_outer_loop();
    repeat_on_device();
    while (left_ > 0) run_on_host();
    return std::move(carried_);
  }

 private:
  struct Type {
    Shape shape;
    DType dtype;
    Device device;
  };

  void call_body() {
    carried_ = body_(Tensors(std::move(carried_)));
    const OpCall call("repeat");
    if (carried_.size() != types_.size()) {
      fail(ErrorKind::Value, "the body must return a tensor for each of its {} inputs, but returned {}", types_.size(),
           carried_.size());
    }
    for (std::size_t i = 0; i < types_.size(); ++i) {
      const auto& [shape, dtype, device] = types_[i];
      Tensor& x = carried_[i];
      if (current_shard()) x = x.to(device);
      if (x.shape() != shape || x.dtype() != dtype || x.device() != device) {
        fail(ErrorKind::Value, "input {} is {} {} on {}, but the body returned {} {} on {} for it; they must be alike",
             i, dtype, shape, device, x.dtype(), x.shape(), x.device());
      }
    }
  }

  void run_on_host() {
    constexpr int64_t kRoundsBetweenChecks = 16;
    call_body();
    for (Tensor& x : carried_) {
      const OpCall call("repeat");
      if (!wants_grad(x)) x = prim::copy(x);
    }
    --left_;
    if (left_ % kRoundsBetweenChecks == 0 && left_ > 0) check_interrupt();
  }

  /// A short loop becomes part of the round that it is in.
  void unroll_into_outer_loop() {
    constexpr int64_t kMostNodes = 2048;
    while (left_ > 0 && engine::is_in_round()) {
      const std::size_t before = engine::this_thread().repetition->recorded_nodes();
      run_on_host();
      if (!engine::is_in_round()) return;
      const auto nodes = static_cast<int64_t>(engine::this_thread().repetition->recorded_nodes() - before);
      if (left_ > kMostNodes / std::max<int64_t>(nodes, 1)) return;
    }
  }

  /// A body may need a round or two to settle, as when it makes an optimizer's state.
  void repeat_on_device() {
    constexpr int kPatience = 4;
    const auto elsewhere = [&](const Type& type) { return type.device != types_[0].device; };
    if (std::ranges::any_of(types_, elsewhere)) return warn_of(engine::kUsesDevices);

    const Shard* shard = current_shard();
    engine::Repetition repetition(/*may_wait=*/!shard || !shard->has_rivals);
    for (int patience = kPatience; left_ > 1;) {
      if (patience <= 0) return warn_of(repetition.obstacle());
      record_round(repetition);
      patience = repetition.was_repeated() ? kPatience : patience - (repetition.obstacle() == kNeedsGradients ? 2 : 1);
    }
  }

  void record_round(engine::Repetition& repetition) {
    repetition.begin_round(distinct_values(/*must_be_pending=*/false), types_.empty() ? kCpu : types_[0].device);
    const int64_t nodes_before = tape::live_nodes();
    call_body();
    Values results = distinct_values(/*must_be_pending=*/true);

    // The engine has to see whether anything else holds the results.
    const auto has_value = [](const Type& type) { return numel(type.shape) > 0; };
    for (std::size_t i = 0; i < types_.size(); ++i) {
      if (has_value(types_[i]) && !wants_grad(carried_[i])) carried_[i] = Tensor();
    }
    left_ -= repetition.end_round(results, left_, tape::live_nodes() > nodes_before ? kNeedsGradients : "");
    auto result = results.begin();
    for (std::size_t i = 0; i < types_.size(); ++i) {
      if (!carried_[i].defined()) carried_[i] = tensor_of(*result, types_[i].shape, types_[i].dtype, types_[i].device);
      result += has_value(types_[i]);
    }
  }

  /// Makes each carried tensor that has elements all of a value of its own, and gives those.
  Values distinct_values(bool must_be_pending) {
    const OpCall call("repeat");
    Values values;
    for (Tensor& x : carried_) {
      if (x.numel() == 0) continue;
      const Ref<engine::Value> value = impl(x).storage->value();
      const bool is_own = covers(x, *value) && std::ranges::count(values, value) == 0 && !value->is_exposed() &&
                          (value->pending_in() || !must_be_pending);
      if (!is_own) {
        x = Derivative("CloneBackward0", prim::unary(Prim::Copy, x)).wrt(x, [](const Tensor& g) { return g; });
      }
      values.push_back(impl(x).storage->value());
    }
    return values;
  }

  void warn_of(std::string_view obstacle) const {
    if (left_ < 2 || obstacle.empty() || obstacle == kNeedsGradients || obstacle == engine::kHasLongLoop) return;
    warn(
        fmt::format("repeat: the body {}, so the device cannot repeat it, and it is called for every round", obstacle));
  }

  int64_t left_;
  const Function& body_;
  Tensors carried_;
  std::vector<Type> types_;
};

}  // namespace

Tensors repeat(int64_t count, const Function& body, const Tensors& inputs) {
  if (is_tracing()) return door::call("counted_loop", {count, body, inputs});
  return Rounds(count, body, inputs).run();
}

namespace {

const table::Rows kRows{
    table::op<repeat>("counted_loop(count, body, inputs)", 0, "`count` rounds of `inputs = body(inputs)`."),
};

}  // namespace
}  // namespace treadle
