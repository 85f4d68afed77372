#include "engine/repetition.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "core/draws.hpp"
#include "core/interrupt.hpp"
#include "engine/batch.hpp"
#include "engine/thread_state.hpp"

namespace treadle::engine {
namespace {

using ir::NodeId;
using ir::Prim;

std::string_view obstacle_of(FlushCause cause) {
  switch (cause) {
    case FlushCause::Read: return "reads a value, or on the CPU checks one, such as an index";
    case FlushCause::Full: return "has too many ops";
    case FlushCause::SharedMemory: return "uses memory that is shared with NumPy or another library";
    case FlushCause::OtherThread: return "shares its results with another thread";
    case FlushCause::Shard: return kUsesDevices;
    case FlushCause::Eager: return {};
    default: return "waits for the device";
  }
}

}  // namespace

void Repetition::begin_round(std::span<const Ref<Value>> inputs, Device device) {
  ThreadState& thread = this_thread();
  // A loop that this one is in cannot be repeated now.
  if (thread.repetition) thread.repetition->refuse(kHasLongLoop);
  flush_all(FlushCause::Loop);
  was_repeated_ = false;
  draws_ = {};
  input_count_ = inputs.size();
  batch_ = nullptr;
  if (!inputs.empty()) {
    for (const Ref<Value>& input : inputs) materialize(*input);
    batch_ = &batch_for(thread, device);
    batch_->begin_round(inputs);
  }
  is_recording_ = true;
  thread.repetition = this;
  set_draw_log(&draws_);
}

void Repetition::leave_thread() {
  is_recording_ = false;
  this_thread().repetition = nullptr;
  set_draw_log(nullptr);
}

bool Repetition::leave_batch() {
  if (batch_->in_round_.exchange(false)) return true;
  obstacle_ = obstacle_of(batch_->round_ended_by_);
  return false;
}

bool Repetition::is_intact() const { return !batch_ || batch_->in_round_; }

std::size_t Repetition::recorded_nodes() const {
  if (!batch_) return 0;
  const std::lock_guard guard(batch_->lock_);
  return batch_->values_.size();
}

void Repetition::note_batch(Batch& batch) {
  if (!batch_) (batch_ = &batch)->begin_round({});
  if (batch_ != &batch) refuse(kUsesDevices);
}

void Repetition::note_read(const Value& value) { reads_.emplace_back(const_cast<Value*>(&value)); }

void Repetition::refuse(std::string_view obstacle) {
  if (!is_recording_) return;
  leave_thread();
  obstacle_ = obstacle;
  if (!batch_) return;
  const std::lock_guard guard(batch_->lock_);
  leave_batch();
}

void Repetition::describe_round(Trail& trail, const std::vector<RandomStream>& streams) const {
  const std::span<const ir::Word> key = batch_->recording_.key(batch_->backend_.settings());
  const std::span<const ir::Word> arguments = batch_->recording_.arguments();
  trail.key.assign(key.begin(), key.end());
  trail.arguments.assign(arguments.begin(), arguments.end());
  for (const RandomStream& stream : streams) {
    for (const auto& counter : stream.counters)
      trail.arguments[counter.first] = std::bit_cast<ir::Word>(stream.identity);
  }
}

std::optional<Repetition::Carries> Repetition::carries_of_function(std::span<Ref<Value>> results) {
  Carries carries;
  for (const Ref<Value>& result : results) {
    if (result->pending_in() != batch_ || result->recipe) return std::nullopt;
    carries.push_back({static_cast<NodeId>(carries.size()), result->node});
  }
  // An input that was read is held too, by the list of reads.
  const std::vector<Ref<Value>>& values = batch_->values_;
  std::ranges::fill(results, nullptr);
  bool is_function = true;
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    if (std::cmp_less(id, input_count_)) {
      is_function &= values[id]->unique() && values[id]->buffer->unique();
    } else if (batch_->recording_.prim_of(id) != Prim::Input) {
      is_function &= values[id]->unique();
    }
  }
  for (const auto& [input, result] : carries) results[input] = values[result];
  return is_function ? std::optional(carries) : std::nullopt;
}

std::optional<Repetition::Carries> Repetition::carries_since(Trail& before, const Trail& now) {
  const auto refused = [&](std::string_view obstacle) {
    obstacle_ = obstacle;
    return std::nullopt;
  };
  constexpr std::string_view kKeeps = "keeps tensors of earlier rounds";
  if (before.reads != now.reads) return refused(obstacle_of(FlushCause::Read));
  if (before.key != now.key) return refused("runs other ops from round to round");
  if (before.arguments != now.arguments) return refused("uses a number that changes on the host");

  const std::vector<Ref<Value>>& values = batch_->values_;
  const auto is_input = [&](NodeId id) { return batch_->recording_.prim_of(id) == Prim::Input; };
  std::unordered_map<const Value*, NodeId> results;
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    if (is_input(id)) continue;
    if (!before.values[id] != values[id]->unique()) return refused(kKeeps);
    if (before.values[id]) results[before.values[id].get()] = id;
  }
  Carries carries;
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    if (!is_input(id) || values[id] == before.values[id]) continue;
    const auto result = results.find(values[id].get());
    if (result == results.end()) return refused("uses a new tensor in each round");
    carries.push_back({id, result->second});
    before.values[result->second] = nullptr;
  }
  // Only the last round's results will exist, so nothing may hold on to those of the round before.
  for (const Loop::Carry& carry : carries) {
    if (!values[carry.input]->unique()) return refused(kKeeps);
  }
  for (NodeId id = 0; id < std::ssize(values); ++id) {
    if (!is_input(id) && before.values[id] && !before.values[id]->unique()) return refused(kKeeps);
  }
  return carries;
}

std::shared_ptr<CompiledLoop> Repetition::compile_round(const Carries& carries,
                                                        const std::vector<RandomStream>& streams) {
  Recording round = batch_->recording_;
  std::vector<bool> is_carried(batch_->values_.size());
  for (const Loop::Carry& carry : carries) is_carried[carry.input] = true;
  for (NodeId id = 0; id < std::ssize(is_carried); ++id) {
    if (round.prim_of(id) == Prim::Input ? !is_carried[id] : !batch_->values_[id]->unique()) round.mark_held(id);
  }

  Loop loop{carries, {}};
  for (const RandomStream& stream : streams) {
    for (const auto& counter : stream.counters)
      loop.counters.push_back({counter.first, static_cast<ir::Word>(stream.step)});
  }
  std::vector<ir::Word> key{std::ssize(loop.carries), std::ssize(loop.counters)};
  for (const auto& [input, result] : loop.carries) key.insert(key.end(), {input, result});
  for (const auto& [argument, step] : loop.counters) key.insert(key.end(), {argument, step});
  std::ranges::copy(round.key(batch_->backend_.settings()), std::back_inserter(key));
  if (const auto* known = batch_->loops_.find(key)) return *known;

  const int64_t start = clock_now();
  auto compiled = std::make_shared<CompiledLoop>(batch_->backend_, round.decode(), std::move(loop));
  note_event(profiler::Event::Kind::Compile, "compile", batch_->device_, start);
  return batch_->loops_.insert(key, std::move(compiled));
}

ReadyLoop Repetition::ready_loop(const Carries& carries, std::vector<RandomStream> streams) {
  std::shared_ptr<CompiledLoop> compiled = compile_round(carries, streams);
  kernels_ =
      is_profiling() ? std::make_shared<KernelList>(*compiled->plan, compiled->graph, batch_->op_names_) : nullptr;
  if (part_ == 0) {
    // A guess at what takes a moment. Later parts go by the clock, since where a part ends changes no result.
    constexpr int64_t kWorkOfNode = 50;
    constexpr int64_t kMostRounds = 1 << 16;
    const int64_t budget = batch_->device_.is_cpu() ? 100'000'000 : 2'000'000'000;
    part_ = std::clamp<int64_t>(budget / (batch_->work_ + kWorkOfNode * std::ssize(batch_->values_)), 1, kMostRounds);
  }
  std::vector<Ref<Buffer>> inputs;
  inputs.reserve(batch_->values_.size());
  for (const Ref<Value>& value : batch_->values_) inputs.push_back(value->buffer);
  return {std::move(compiled), std::move(inputs), batch_->recording_.arguments(), std::move(streams)};
}

int64_t Repetition::run_part(ReadyLoop& loop, int64_t most_rounds) {
  // The host issues every round for a device that has addresses, so there parts cost nothing even without a wait.
  const bool is_cut = may_wait_ || has_addresses(batch_->device_.type);
  const int64_t rounds = is_cut ? std::min(most_rounds, part_) : most_rounds;
  part_start_ = clock_now();
  loop.run(rounds);
  batch_->count_run(loop.kernels() * rounds);
  note_event(profiler::Event::Kind::Flush, flush_name(FlushCause::Loop), batch_->device_, part_start_);
  return rounds;
}

void Repetition::end_part(int64_t rounds, bool is_last) {
  constexpr double kNanosecondsOfPart = 250e6;
  constexpr double kMostGrowth = 16;
  if (kernels_) note_run({batch_->device_, kernels_, part_start_, nullptr, rounds});
  if (is_last) return;
  if (may_wait_) {
    batch_->backend_.synchronize();
    const double growth = std::min(kNanosecondsOfPart / static_cast<double>(clock_now() - part_start_), kMostGrowth);
    part_ = static_cast<int64_t>(std::clamp(static_cast<double>(rounds) * growth, 1.0, 1e15));
  }
  // A thread that waits for the batch, as one that forks does, gets its turn.
  std::this_thread::sleep_for(std::chrono::microseconds(500));
  check_interrupt();
}

void Repetition::run_function(ReadyLoop& loop, int64_t count) {
  while (count > 0) {
    std::unique_lock guard(batch_->lock_);
    const int64_t rounds = run_part(loop, count);
    guard.unlock();
    count -= rounds;
    end_part(rounds, count == 0);
  }
}

int64_t Repetition::end_round(std::span<Ref<Value>> results, int64_t count, std::string_view obstacle) {
  // These end after the lock is released: freeing outside memory runs the host's code.
  std::optional<Trail> before = std::exchange(last_round_, std::nullopt);
  Trail now{{}, {}, std::exchange(reads_, {}), {}};
  if (draws_.seeded) refuse("seeds a generator");
  if (!is_recording_) return 1;
  leave_thread();
  was_repeated_ = !batch_;
  if (!batch_) return count;

  const Blocking blocking;
  std::unique_lock guard(batch_->lock_);
  if (!leave_batch()) return 1;
  const ir::Graph graph = batch_->recording_.decode();
  std::optional<std::vector<RandomStream>> streams = random_streams(graph, draws_);
  if (!streams) obstacle = "draws random numbers on the host";
  describe_round(now, streams.value_or(std::vector<RandomStream>()));

  obstacle_ = obstacle.empty() ? "changes other tensors" : obstacle;
  std::optional<Carries> carries = obstacle.empty() ? carries_of_function(results) : std::nullopt;
  const bool is_function = carries.has_value();
  if (!is_function && before && obstacle.empty()) carries = carries_since(*before, now);
  const auto remember_round = [&] {
    for (const Ref<Value>& value : batch_->values_) now.values.push_back(value->unique() ? nullptr : value);
    last_round_ = std::move(now);
  };
  if (!carries || !streams) {
    remember_round();
    return 1;
  }
  was_repeated_ = true;
  pool_doubts(batch_->values_);
  if (batch_->device_.type == DeviceType::Meta || (is_function && carries->empty())) {
    // No round leaves any element behind.
    for (const RandomStream& stream : *streams) reserve_draws(stream.generator, (count - 1) * stream.step);
    return count;
  }

  ReadyLoop loop = ready_loop(*carries, *std::move(streams));
  if (is_function) {
    batch_->clear();
    guard.unlock();
    run_function(loop, count);
    for (const auto& [input, result] : *carries) results[input]->buffer = loop.take_result(result);
    return count;
  }

  // Others hold this round's results, so they are set after one part, and the next part is recorded anew.
  loop.copy_inputs(batch_->backend_);
  const int64_t rounds = run_part(loop, count);
  for (NodeId id = 0; id < std::ssize(graph); ++id) {
    if (graph[id].prim != Prim::Input) batch_->values_[id]->buffer = loop.take_result(id);
  }
  remember_round();
  batch_->clear();
  guard.unlock();
  end_part(rounds, rounds == count);
  return rounds;
}

}  // namespace treadle::engine
