#include "engine/batch.hpp"

#include <limits>
#include <mutex>

#include "compiler/passes.hpp"
#include "core/diagnostics.hpp"
#include "core/fail.hpp"
#include "core/warning.hpp"
#include "engine/one_by_one.hpp"
#include "engine/thread_state.hpp"
#include "engine/work.hpp"

namespace treadle::engine {
namespace {

constexpr std::size_t kPendingNodes = 4096;
constexpr std::size_t kMostLoops = 64;
constexpr std::size_t kMostKeyWords = 1 << 19;
/// Less work than this is over before another of the host's threads could make use of the time.
constexpr int64_t kLongWork = 50'000;
constexpr std::size_t kMostOperands = 7;
/// The bound on nodes is enough for smaller inputs.
constexpr int64_t kLargeInput = 1024;
/// The bytes of results that a batch may have before its device is asked whether there is room.
constexpr int64_t kFirstAllowance = int64_t{4} << 20;
/// More than any device has, and little enough to be summed over a batch.
constexpr int64_t kEndlessBytes = int64_t{1} << 42;

int64_t bytes_of(const Value& value) {
  return std::min(value.size, kEndlessBytes) * static_cast<int64_t>(itemsize(value.dtype));
}

void add(std::atomic<int64_t>& count, int64_t more) {
  count.store(count.load(std::memory_order_relaxed) + more, std::memory_order_relaxed);
}

}  // namespace

Batch::Batch(Device device)
    : device_(device),
      backend_(backend(device)),
      usual_limits_(backend_.limits()),
      limits_(usual_limits_),
      allowance_(kFirstAllowance),
      loops_(kMostLoops, kMostKeyWords) {}

ir::NodeId Batch::node_of(Value& value) {
  if (value.pending_in()) return value.node;
  if (!value.buffer) [[unlikely]]
    raise_failure(value);
  reads_exposed_ |= value.buffer->is_exposed();
  std::int32_t& id = input_nodes_[&value];
  if (id == PointerMap::kAbsent) {
    id = static_cast<ir::NodeId>(values_.size());
    values_.emplace_back(&value);
    recording_.append_input(value.dtype, value.size);
    if (const int64_t bytes = bytes_of(value); bytes >= kLargeInput) {
      large_inputs_.push_back(&value);
      new_input_bytes_ += bytes;
    }
  }
  return id;
}

// A model's weights would be there without the batch. The data of a loop's earlier rounds would not.
void Batch::count_dead_bytes() {
  new_input_bytes_ = dead_bytes_ = 0;
  for (const Value* input : large_inputs_) dead_bytes_ += input->unique() ? bytes_of(*input) : 0;
}

void Batch::set_patience(bool is_patient) {
  constexpr int64_t kPatience = 16;
  constexpr int64_t kEndlessWork = std::numeric_limits<int64_t>::max() / 4;
  limits_ = usual_limits_;
  if (!is_patient) return;
  limits_.urgent_work = kEndlessWork;
  limits_.pending_work = std::min(limits_.pending_work, kEndlessWork / kPatience) * kPatience;
}

bool Batch::is_large() {
  const std::lock_guard guard(lock_);
  return work_ >= usual_limits_.urgent_work && !in_round_;
}

bool Batch::exceeds(int factor) const {
  return values_.size() >= factor * kPendingNodes || work_ >= factor * limits_.pending_work ||
         dead_bytes_ >= factor * limits_.pending_bytes;
}

[[gnu::always_inline]] inline Value* Batch::first_absent(std::span<const Source> sources) const {
  for (const Source& source : sources) {
    const Batch* owner = source.value ? source.value->pending_in() : nullptr;
    if (owner && (owner != this || source.value->recipe)) [[unlikely]]
      return source.value;
  }
  return nullptr;
}

[[gnu::flatten]] Batch::State Batch::record(ir::Prim prim, std::span<const Source> sources,
                                            std::span<const ResultType> types, const ir::Attributes& attributes,
                                            Ref<Value>* results) {
  std::unique_lock guard(lock_);
  // A stalled operand is computed now, so that the op is refused before it writes, and stalled work cannot pile up.
  while (Value* absent = first_absent(sources)) [[unlikely]] {
    guard.unlock();
    if (Batch* owner = absent->pending_in())
      owner->compute(*absent, owner == this ? FlushCause::LowMemory : FlushCause::OtherThread);
    guard.lock();
  }
  for (std::size_t i = 0; i < types.size(); ++i)
    results[i] = make_ref<Value>(types[i].dtype, numel(*types[i].shape), *this, ir::kNone);
  append(prim, sources, types, attributes, results);
  if (values_.size() >= 4 * kPendingNodes) return State::Overfull;
  if (new_input_bytes_ > limits_.pending_bytes / 4) [[unlikely]]
    count_dead_bytes();
  return urgent_ || reads_exposed_ || exceeds(1) || unchecked_bytes_ > allowance_ ? State::Unsettled : State::Settled;
}

[[gnu::always_inline]] inline void Batch::append(ir::Prim prim, std::span<const Source> sources,
                                                 std::span<const ResultType> types, const ir::Attributes& attributes,
                                                 Ref<Value>* results) {
  ir::NodeId producers[kMostOperands];
  for (std::size_t i = 0; i < sources.size(); ++i)
    producers[i] = sources[i].value ? node_of(*sources[i].value) : ir::kNone;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const auto& [shape, dtype] = types[i];
    results[i]->node = static_cast<ir::NodeId>(values_.size());
    values_.push_back(results[i]);
    unchecked_bytes_ += bytes_of(*results[i]);
    if (i == 0) {
      recording_.append(prim, dtype, *shape, sources, producers, attributes);
    } else {
      recording_.append(ir::Prim::Result, dtype, *shape, {}, nullptr, {});
    }
  }

  if (is_profiling() && current_op()) [[unlikely]] {
    op_names_.resize(values_.size());
    op_names_[results[0]->node] = current_op();
  }

  // A chain of writes to one array takes memory once at most.
  if (ir::modifies_base(prim) && sources[0].value->pending_in()) unchecked_bytes_ -= bytes_of(*results[0]);
  const int64_t work = estimate_work(prim, types[0].dtype, results[0]->size, sources);
  work_ += work;
  urgent_ |= work >= limits_.urgent_work;
  recent_ = recent_ << 8 ^ static_cast<std::uint64_t>(prim) ^ (static_cast<std::uint64_t>(work) * 131 & 0xff);
}

void Batch::follow_recipe(Value& value) {
  const std::unique_ptr<Recipe> recipe = std::move(value.recipe);
  for (const Ref<Value>& operand : recipe->operands) {
    if (!operand || operand->pending_in() || operand->buffer) continue;
    if (operand->failure) value.failure = std::make_unique<Failure>(*operand->failure);
    return value.batch.store(nullptr, std::memory_order_release);
  }
  const ir::Node& node = recipe->nodes[0];
  std::vector<Source> sources;
  for (const ir::Use& use : node.operands) {
    const std::size_t i = sources.size();
    const Strides* strides = use.is_scalar() || use.is_whole() ? nullptr : &use.layout.strides;
    sources.push_back({recipe->operands[i].get(), use.dtype, &use.shape(), strides, recipe->arguments[i]});
  }
  std::vector<ResultType> types;
  std::vector<Ref<Value>> results;
  for (const ir::Node& result : recipe->nodes) {
    types.push_back({&result.shape, result.dtype});
    results.push_back(results.size() == recipe->result
                          ? Ref(&value)
                          : make_ref<Value>(result.dtype, numel(result.shape), *this, ir::kNone));
  }
  append(node.prim, sources, types, node.attributes, results.data());
}

void Batch::revive(Value& stalled) {
  std::vector<Value*> path{&stalled};
  while (!path.empty()) {
    Value& value = *path.back();
    const std::vector<Ref<Value>>& operands = value.recipe->operands;
    const auto needed = std::ranges::find_if(operands, [](const Ref<Value>& x) { return x && x->recipe; });
    if (needed != operands.end()) {
      path.push_back(needed->get());
    } else {
      path.pop_back();
      follow_recipe(value);
    }
  }
}

// Pending work is kept within the memory that is free, so that an op that does not fit raises at its own call, as it
// would if nothing were deferred. What would have depended on it, such as a model's update, is then never recorded.
bool Batch::is_sure_to_fit(std::uint32_t call) {
  int64_t growth = 0;
  for (ir::NodeId id = 0; id < std::ssize(values_); ++id) {
    const Value& value = *values_[id];
    const ir::Prim prim = recording_.prim_of(id);
    if (prim == ir::Prim::Input) {
      if (value.unique()) growth -= bytes_of(value);
    } else if (!value.unique() || (value.call == call && !ir::modifies_base(prim))) {
      growth += bytes_of(value);
    }
  }
  growth = std::max<int64_t>(growth, 0);
  // Half is left for workspaces, and for what is allocated before the batch runs.
  const auto fits = [&] { return backend_.has_room(2 * (growth + allowance_)); };
  constexpr int64_t kStride = 8;
  allowance_ = kStride * std::clamp(std::exchange(unchecked_bytes_, 0), kFirstAllowance, kEndlessBytes);
  for (; allowance_ > std::max(growth / kStride, kFirstAllowance / kStride); allowance_ /= kStride) {
    if (fits()) return true;
  }
  if (fits()) return true;
  allowance_ = 0;
  return false;
}

void Batch::settle(const ThreadState& thread) {
  std::unique_lock guard(lock_);
  if (in_round_ && !reads_exposed_) return;
  // Cutting where the last cut fell makes the batches of a loop repeat.
  const bool cut = exceeds(2) || (exceeds(1) && recent_ == recent_at_cut_);
  FlushCause cause = reads_exposed_ ? FlushCause::SharedMemory : (urgent_ ? FlushCause::LargeOp : FlushCause::Full);
  if (!reads_exposed_ && !urgent_ && !cut) {
    if (unchecked_bytes_ <= allowance_ || is_sure_to_fit(thread.call)) return;
    cause = FlushCause::LowMemory;
  }
  const std::uint64_t recent = cut ? recent_ : 0;
  guard.unlock();
  for (const Ref<Value>& value : run_pending(cause, recent).unfinished) {
    // A write is never taken back, so an op that has made one returns, and the write lands once there is memory.
    if (value->call == thread.call && !(thread.has_written && value->pending_in())) insist_on(*value, cause);
  }
}

void Batch::flush(FlushCause cause) { run_pending(cause); }

void Batch::flush_or_raise(FlushCause cause) {
  for (const Ref<Value>& value : run_pending(cause).unfinished) insist_on(*value, cause);
}

void Batch::compute(Value& value, FlushCause cause) {
  run_pending(cause);
  if (value.pending_in()) [[unlikely]]
    insist_on(value, cause);
}

void Batch::insist_on(Value& value, FlushCause cause) {
  if (value.pending_in()) {
    const Outcome outcome = run_pending(cause, 0, &value);
    if (value.pending_in()) throw Error(*outcome.obstacle);
  }
  if (value.failure) throw Error(value.failure->kind, value.failure->reason);
}

bool Batch::is_empty() {
  const std::lock_guard guard(lock_);
  return values_.empty();
}

bool Batch::can_use(const Value& value) {
  const std::lock_guard guard(lock_);
  return value.pending_in() ? !value.recipe : static_cast<bool>(value.buffer);
}

void Batch::begin_round(std::span<const Ref<Value>> inputs) {
  const std::lock_guard guard(lock_);
  for (const Ref<Value>& input : inputs) node_of(*input);
  in_round_ = true;
}

bool Batch::mark_held() {
  bool any_result = false;
  buffers_.resize(values_.size());
  for (ir::NodeId id = 0; id < std::ssize(values_); ++id) {
    Value& value = *values_[id];
    const ir::Prim prim = recording_.prim_of(id);
    const bool is_input = prim == ir::Prim::Input;
    const bool shared = is_input && (value.buffer->is_exposed() || !value.buffer->unique());
    const bool held = !value.unique() || shared;
    if (held) recording_.mark_held(id);
    any_result |= (held && !is_input) || prim == ir::Prim::Check;
    buffers_[id] = held || is_input ? &value.buffer : nullptr;
  }
  return any_result;
}

void Batch::report(const Compiled& compiled, bool is_new) const {
  debug_print(fmt::format("treadle: {} runs {} nodes as {} kernels{}", device_, values_.size(), compiled.kernels,
                          is_new ? ", newly bound" : ""));
  if (!is_new || debug_level() < 3) return;
  const ir::Graph graph = recording_.decode();
  for (ir::NodeId id = 0; id < std::ssize(graph); ++id) debug_print("    " + ir::describe(graph, id));
}

void Batch::count_run(int64_t kernels) {
  add(flushes_, 1);
  add(kernels_, kernels);
}

DeviceRun Batch::run_profiled(Compiled& compiled) {
  if (!compiled.profiled || compiled.profiled->ops != op_names_) {
    ir::Graph graph = recording_.decode();
    compiler::forward_constants(graph);
    compiled.profiled = std::make_shared<KernelList>(*compiled.plan, graph, op_names_);
  }
  const int64_t start = clock_now();
  return {device_, compiled.profiled, start, compiled.executable->run_timed(buffers_, recording_.arguments())};
}

Batch::Outcome Batch::execute() {
  Compiled* compiled = nullptr;
  try {
    const auto key = recording_.key(backend_.settings());
    compiled = executables_.find(key);
    const bool is_new = compiled == nullptr;
    if (is_new) {
      const int64_t start = clock_now();
      compiled = &executables_.bind(backend_, recording_, key);
      note_event(profiler::Event::Kind::Compile, "compile", device_, start);
    }
    if (debug_level() > 0) [[unlikely]]
      report(*compiled, is_new);
    count_run(compiled->kernels);
    if (is_profiling()) [[unlikely]]
      return {.profiled = run_profiled(*compiled)};
    compiled->executable->run(buffers_, recording_.arguments());
    return {};
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    // Nothing has been written, so whatever does not depend on the culprit can still be computed.
    const bool lacks_memory = error.kind() == ErrorKind::OutOfMemory;
    if (lacks_memory || (!compiled && error.kind() != ErrorKind::Connection)) {
      Outcome outcome = recover();
      if (!lacks_memory && !outcome.obstacle) outcome.avoided = error;
      return outcome;
    }
    for (const Ref<Value>& value : values_) {
      if (value->pending_in()) value->failure = std::make_unique<Failure>(Failure{error.kind(), error.what()});
    }
    return {error};
  }
}

Batch::Outcome Batch::recover() {
  const ir::Graph graph = recording_.decode();
  Outcome outcome;
  try {
    outcome.obstacle = salvage(backend_, graph, recording_.arguments(), values_);
  } catch (const std::bad_alloc&) {
    // Some inputs are gone by now, so the batch must not run again.
    clear();
    throw;
  }
  for (std::size_t id = 0; id < graph.size(); ++id) {
    if (graph[id].held && !values_[id]->buffer) outcome.unfinished.push_back(values_[id]);
  }
  return outcome;
}

void Batch::clear() {
  for (const Ref<Value>& value : values_) {
    if (value && value->pending_in() && !value->recipe) value->batch.store(nullptr, std::memory_order_release);
  }
  values_.clear();
  recording_.clear();
  input_nodes_.clear();
  op_names_.clear();
  large_inputs_.clear();
  work_ = new_input_bytes_ = dead_bytes_ = unchecked_bytes_ = 0;
  allowance_ = std::min(allowance_, kFirstAllowance);
  urgent_ = reads_exposed_ = false;
  recent_at_cut_ = 0;
}

Batch::Outcome Batch::run_pending(FlushCause cause, std::uint64_t cut, Value* stalled) {
  // These two end after the lock is released: freeing outside memory runs the host's code, which may record ops.
  std::vector<Ref<Value>> outside;
  std::optional<Blocking> blocking;
  std::unique_lock guard(lock_);
  if (stalled && stalled->recipe) [[unlikely]]
    revive(*stalled);
  if (values_.empty()) return {};
  if (work_ >= kLongWork || !device_.is_cpu()) blocking.emplace();
  if (in_round_.load(std::memory_order_relaxed)) [[unlikely]] {
    in_round_ = false;
    round_ended_by_ = cause;
  }

  const int64_t start = is_profiling() ? clock_now() : 0;
  Outcome outcome = mark_held() ? execute() : Outcome();
  auto& [error, obstacle, unfinished, avoided, profiled] = outcome;
  const bool must_wait = reads_exposed_ && !error;
  if (reads_exposed_) {
    for (Ref<Value>& value : values_) {
      if (value->is_exposed()) outside.push_back(std::move(value));
    }
  }
  clear();
  recent_at_cut_ = cut;
  guard.unlock();

  if (error) throw Error(*error);
  if (avoided) [[unlikely]]
    warn(fmt::format("a batch on {} ran one op at a time, since it did not compile: {}", device_, avoided->what()));
  if (profiled && start > 0) [[unlikely]] {
    note_event(profiler::Event::Kind::Flush, flush_name(cause), device_, start);
    note_run(*std::move(profiled));
  }
  // Other libraries do not know the order of this device's work.
  if (must_wait) backend_.synchronize();
  return outcome;
}

}  // namespace treadle::engine
