#include <algorithm>
#include <mutex>

#include "core/base.hpp"
#include "core/blocking.hpp"
#include "core/fail.hpp"
#include "engine/bounded_cache.hpp"
#include "engine/op_call.hpp"
#include "graph/lowering.hpp"
#include "graph/summaries.hpp"
#include "program/program.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/runtime.hpp"

namespace treadle::graph {

/// A pruned graph that is ready to run.
struct Plan {
  explicit Plan(Lowered from) : lowered(std::move(from)), replay(std::move(lowered.code)) {}

  Lowered lowered;
  program::Replay replay;
};

namespace {

using program::Values;
using Code = Failure::Code;

/// Turns the error of an op, which names its node, into that of a run.
[[noreturn]] void rethrow_as_failure(const Error& error) {
  if (error.kind() == ErrorKind::Connection || error.kind() == ErrorKind::Interrupted) throw error;
  if (error.kind() == ErrorKind::OutOfMemory) throw Failure(Code::ResourceExhausted, error.what());
  throw Failure(error.kind() == ErrorKind::NotImplemented ? Code::Unimplemented : Code::InvalidArgument, error.what());
}

void check_fits(const Node& variable, const Tensor& value) {
  const StaticShape& shape = variable.results[0].shape;
  if (are_compatible(shape, value.shape())) return;
  throw Failure(Code::InvalidArgument, fmt::format("the variable '{}' has the shape {}, and cannot take a value of {}",
                                                   variable.name, describe(shape), describe(value.shape())));
}

Tensor checked_feed(const Symbol& symbol, const Tensor& value) {
  if (!are_compatible(symbol.shape(), value.shape())) {
    fail(ErrorKind::Value, "Cannot feed value of shape {} for Tensor '{}', which has shape {}", describe(value.shape()),
         symbol.name(), describe(symbol.shape()));
  }
  return (value.requires_grad() ? value.detach() : value).to(symbol.dtype());
}

program::Port port_of(const Symbol& symbol) {
  return {symbol.index() == 0 ? node_of(symbol).name : symbol.name(), symbol.dtype(), symbol.shape().value_or(Shape{})};
}

}  // namespace

class detail::SessionState {
 public:
  SessionState(Graph graph, const SessionOptions& options) : graph(std::move(graph)), resources{Placement(options)} {}

  void check_open(const Symbols& wanted) const {
    if (!is_closed) return;
    fail("Attempted to use a closed Session{}", wanted.empty() ? "." : fmt::format(", for '{}'.", wanted[0].name()));
  }

  Endpoint own(const Symbol& symbol, const char* use) const {
    if (symbol.graph() != graph)
      fail(ErrorKind::Value, "'{}' cannot be {}: it is not an element of this session's graph", symbol.name(), use);
    if (node_of(symbol).frame)
      fail(ErrorKind::Value, "'{}' cannot be {}: it is inside a loop or a shard", symbol.name(), use);
    return endpoint_of(symbol);
  }

  Lowered lower_checked(const Symbols& fetches, const Symbols& feeds, Resources* shared) const {
    Endpoints fetched, fed;
    for (const Symbol& fetch : fetches) fetched.push_back(own(fetch, "fetched"));
    EndpointSet seen;
    for (const Symbol& feed : feeds) {
      feed.dtype();  // refuses a node or text
      if (!seen.insert(fed.emplace_back(own(feed, "fed"))).second)
        fail(ErrorKind::Value, "'{}' is fed twice", feed.name());
    }
    return lower(fetched, fed, shared);
  }

  std::shared_ptr<const Plan> plan_for(const Symbols& fetches, const Feeds& feeds) {
    SmallVector<ir::Word, 32> key{static_cast<ir::Word>(fetches.size())};
    const auto add = [&](const Symbol& symbol) {
      key.push_back(static_cast<ir::Word>(reinterpret_cast<std::intptr_t>(&node_of(symbol))));
      key.push_back(symbol.index());
    };
    for (const Symbol& fetch : fetches) add(fetch);
    for (const auto& feed : feeds) add(feed.first);
    if (const auto* plan = plans.find({key.data(), key.size()})) return *plan;
    Symbols fed;
    for (const auto& feed : feeds) fed.push_back(feed.first);
    return plans.insert({key.data(), key.size()}, std::make_shared<Plan>(lower_checked(fetches, fed, &resources)));
  }

  /// A copy, which later updates leave alone.
  Tensor read(const Node& variable) const {
    const auto found = variables.find(&variable);
    if (found != variables.end()) return clone(found->second);
    throw Failure(Code::FailedPrecondition,
                  fmt::format("Attempting to use uninitialized value {}; run its initializer first", variable.name));
  }

  /// A write in place is undone by the engine if the value turns out not to be computable.
  void write(const Node& variable, const Tensor& value) {
    const NoGrad no_grad;
    Tensor& stored = variables[&variable];
    if (stored.defined() && stored.shape() == value.shape()) {
      stored.copy_(value);
    } else {
      stored = clone(value.detach());
    }
  }

  static constexpr std::size_t kMostPlans = 256, kMostKeyWords = 1 << 20;
  using Plans = engine::BoundedCache<std::shared_ptr<const Plan>>;

  const Graph graph;
  /// Guards all that follows. A run that updates variables holds it throughout, so that no update is lost.
  Lock lock;
  Resources resources;
  Plans plans{kMostPlans, kMostKeyWords};
  std::unordered_map<const Node*, Tensor> variables;
  bool is_closed = false;
};

namespace {

/// Takes the results that come before the variables' new values.
std::vector<Fetched> collect(const Symbols& fetches, const Lowered& lowered, const Tensors& results) {
  std::vector<Fetched> fetched(fetches.size());
  auto result = results.begin();
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    if (!fetches[i].is_operation() && !fetches[i].is_text()) fetched[i] = *result++;
  }
  auto parts = lowered.texts.begin();
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    if (!fetches[i].is_text()) continue;
    std::string text;
    for (const Node* part : *parts++) text += part->role == Role::Summary ? summarise(*part, *result++) : part->text;
    fetched[i] = std::move(text);
  }
  return fetched;
}

/// Tensors of their own, off the tape, so that the tape and all that it saved are gone before the flush.
Tensors replay(const Plan& plan, Values inputs) {  // NOLINT(performance-unnecessary-value-param): they die here
  const GradMode recording(true);
  Tensors results;
  for (const table::Boxed& result : plan.replay(inputs)) results.push_back(clone(std::get<Tensor>(result).detach()));
  return results;
}

}  // namespace

Session::Session(const Graph& graph, const SessionOptions& options)
    : state_(std::make_shared<detail::SessionState>(graph, options)) {}

const Graph& Session::graph() const { return state_->graph; }

std::vector<Fetched> Session::run(const Symbols& fetches, const Feeds& feeds) const {
  std::unique_lock guard(state_->lock);
  state_->check_open(fetches);
  const std::shared_ptr<const Plan> plan = state_->plan_for(fetches, feeds);
  const Lowered& lowered = plan->lowered;
  Values inputs;
  inputs.reserve(feeds.size() + lowered.reads.size());
  for (const auto& [symbol, value] : feeds)
    inputs.emplace_back(checked_feed(symbol, value).to(lowered.feed_devices[inputs.size()]));
  for (const Node* variable : lowered.reads) inputs.emplace_back(state_->read(*variable));
  if (lowered.writes.empty()) guard.unlock();

  try {
    Tensors results = replay(*plan, std::move(inputs));
    const std::size_t first_write = results.size() - lowered.writes.size();
    for (std::size_t i = 0; i < lowered.writes.size(); ++i) check_fits(*lowered.writes[i], results[first_write + i]);
    // Summaries read their tensors now, since they too may fail.
    std::vector<Fetched> fetched = collect(fetches, lowered, results);
    for (std::size_t i = 0; i < lowered.writes.size(); ++i) state_->write(*lowered.writes[i], results[first_write + i]);
    results.clear();
    flush();
    return fetched;
  } catch (const Failure&) {
    throw;
  } catch (const Error& error) {
    rethrow_as_failure(error);
  }
}

Tensor Session::evaluate(const Symbol& tensor, const Feeds& feeds) const {
  tensor.dtype();  // refuses a node or text
  return std::get<Tensor>(run({tensor}, feeds).front());
}

void Session::load(const Feeds& values) const {
  const std::lock_guard guard(state_->lock);
  state_->check_open({});
  Tensors placed;
  for (const auto& [variable, value] : values) {
    const Node& node = *state_->own(variable, "loaded").node;
    if (!variable.is_variable()) fail(ErrorKind::Type, "'{}' is not a variable", variable.name());
    check_fits(node, value);
    placed.push_back(value.detach().to(variable.dtype()).to(state_->resources.placement.place(node)));
  }
  for (std::size_t i = 0; i < values.size(); ++i) state_->write(node_of(values[i].first), placed[i]);
  flush();
}

jit::Program Session::to_program(const Symbols& inputs, const Symbols& outputs, const Feeds& fixed) const {
  const std::lock_guard guard(state_->lock);
  state_->check_open(outputs);
  Symbols fed = inputs;
  for (const auto& feed : fixed) fed.push_back(feed.first);
  Lowered lowered = state_->lower_checked(outputs, fed, nullptr);
  if (!lowered.writes.empty())
    fail(ErrorKind::Value, "a program cannot update variables, but its outputs update '{}'", lowered.writes[0]->name);

  program::Code& code = lowered.code;
  code.name = "graph";
  for (const Symbol& input : inputs) {
    if (!input.shape()) fail(ErrorKind::Value, "the input '{}' of a program needs a known rank", input.name());
    code.inputs.push_back(port_of(input));
  }
  for (const Symbol& output : outputs) code.outputs.push_back(port_of(output));

  using Role = program::Weight::Role;
  auto parameter = code.body.parameters.begin() + std::ssize(inputs);
  for (program::Weight& constant : code.weights) constant.tensor = clone(constant.tensor);
  for (const auto& [symbol, value] : fixed)
    code.weights.push_back({port_of(symbol).name, Role::Constant, *parameter++, clone(checked_feed(symbol, value))});
  for (const Node* variable : lowered.reads) {
    const Tensor value = state_->read(*variable);
    const bool is_trained = variable->is_trainable && !is_integral(value.dtype());
    code.weights.push_back(
        {variable->name, is_trained ? Role::Parameter : Role::Buffer, *parameter++, value.requires_grad_(is_trained)});
  }
  code.body.parameters.resize(inputs.size());
  return jit::make_program(std::move(code), state_->resources.placement.best());
}

std::vector<DeviceAttributes> Session::list_devices() const {
  {
    const std::lock_guard guard(state_->lock);
    state_->check_open({});
  }
  std::vector<DeviceAttributes> all = state_->resources.placement.devices();
  for (DeviceAttributes& entry : all) entry.memory_limit_bytes = device_info(entry.device).total_memory;
  return all;
}

void Session::close() const {
  const std::lock_guard guard(state_->lock);
  state_->is_closed = true;
  state_->variables.clear();
  state_->resources.constants.clear();
  state_->plans = {0, 0};
}

}  // namespace treadle::graph
