#include "engine/engine.hpp"

#include <pthread.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

#include "core/diagnostics.hpp"
#include "core/exit.hpp"
#include "core/fail.hpp"
#include "engine/batch.hpp"
#include "engine/op_call.hpp"
#include "engine/repetition.hpp"
#include "engine/thread_state.hpp"

namespace treadle {
namespace engine {

namespace {

const bool kEager = [] {
  const char* text = std::getenv("TREADLE_EAGER");
  return text && *text && std::string_view(text) != "0";
}();

/// Every batch there is. One whose thread has ended keeps its work and its executables for the next thread.
class Registry {
 public:
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Batch* lease(Device device) {
    {
      const std::lock_guard guard(mutex_);
      const auto idle = std::ranges::find(idle_, device, &Batch::device);
      if (idle != idle_.end()) {
        Batch* batch = *idle;
        idle_.erase(idle);
        return batch;
      }
    }
    auto* batch = new Batch(device);
    const std::lock_guard guard(mutex_);
    return all_.emplace_back(batch);
  }

  void give_back(Batch* batch) {
    const std::lock_guard guard(mutex_);
    idle_.push_back(batch);
  }

  std::vector<Batch*> all() {
    const std::lock_guard guard(mutex_);
    return all_;
  }

  std::vector<Batch*> leased() {
    const std::lock_guard guard(mutex_);
    std::vector<Batch*> batches = all_;
    std::erase_if(batches, [&](Batch* batch) { return std::ranges::count(idle_, batch) > 0; });
    return batches;
  }

 private:
  Registry() {
    // A flush takes the CPU allocator's lock, so `fork` has to take that one last: its handler must be the older.
    cpu_platform();
    pthread_atfork([] { instance().freeze(); }, [] { instance().thaw(); }, [] { instance().thaw(); });
  }

  void freeze() {
    mutex_.lock();
    for (Batch* batch : all_) {
      while (!batch->lock().try_lock()) batch->lock().wait_until_free();
    }
  }

  void thaw() {
    for (Batch* batch : all_) batch->lock().unlock();
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::vector<Batch*> all_;
  std::vector<Batch*> idle_;
};

thread_local constinit ThreadState* current_thread = nullptr;

[[gnu::noinline]] ThreadState& start_thread() {
  // A key's destructor runs after those of `thread_local` objects, which may still use tensors.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* /*state*/) {
      for (Batch* batch : current_thread->batches) Registry::instance().give_back(batch);
      delete std::exchange(current_thread, nullptr);
    });
    return created;
  }();
  current_thread = new ThreadState;
  pthread_setspecific(key, current_thread);
  return *current_thread;
}

void settle(ThreadState& thread) {
  thread.unsettled = false;
  // By index: a flush may run the host's code, which may add a batch.
  for (std::size_t i = 0; i < thread.batches.size(); ++i) thread.batches[i]->settle(thread);
}

/// For a device whose faults come late.
[[gnu::noinline]] Batch::State record_with_doubts(Batch& batch, ir::Prim prim, std::span<const Source> sources,
                                                  std::span<const ResultType> types, const ir::Attributes& attributes,
                                                  Ref<Value>* results) {
  Ref<Doubt> doubt = doubt_about(batch, sources);
  const Batch::State state = batch.record(prim, sources, types, attributes, results);
  if (prim == ir::Prim::Check && batch.device().type != DeviceType::Meta)
    doubt = doubt_after_check(batch, std::move(doubt), sources[1], attributes[0]);
  for (std::size_t i = 0; i < types.size(); ++i) results[i]->doubt = doubt;
  return state;
}

/// A forked child has lost its parent's accelerators, and leaves their pending work alone.
bool is_present(Device device) {
  return device.is_cpu() || (device_count(device.type) > 0 && !backend(device).is_lost());
}

void flush_device(Device device, FlushCause cause) {
  for (Batch* batch : Registry::instance().all()) {
    if (batch->device() == device) batch->flush_or_raise(cause);
  }
}

/// For a device that has been waited for.
class HostMarker final : public Marker {
 public:
  bool is_reached() const override { return true; }
  void wait() const override {}
  int64_t nanoseconds_until(const Marker& later) const override {
    return dynamic_cast<const HostMarker&>(later).time_ - time_;
  }

 private:
  int64_t time_ = clock_now();
};

void synchronize_device(Device device, FlushCause cause) {
  flush_device(device, cause);
  const Blocking blocking;
  wait_for(device, [&] { backend(device).synchronize(); });
}

}  // namespace

ThreadState& this_thread() {
  ThreadState* state = current_thread;
  return state ? *state : start_thread();
}

Batch& batch_for(ThreadState& thread, Device device) {
  for (Batch* batch : thread.batches) {
    if (batch->device() == device) return *batch;
  }
  thread.batches.push_back(Registry::instance().lease(device));
  thread.batches.back()->set_patience(thread.is_in_compound_call);
  return *thread.batches.back();
}

void record(Device device, ir::Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
            const ir::Attributes& attributes, Ref<Value>* results) {
  ThreadState& thread = this_thread();
  Batch& batch = batch_for(thread, device);
  if (thread.repetition) [[unlikely]]
    thread.repetition->note_batch(batch);
  const Batch::State state = device.is_cpu() ? batch.record(prim, sources, types, attributes, results)
                                             : record_with_doubts(batch, prim, sources, types, attributes, results);
  for (std::size_t i = 0; i < types.size(); ++i) results[i]->call = thread.call;
  if (kEager) [[unlikely]] {
    batch.flush_or_raise(FlushCause::Eager);
    backend(device).synchronize();
  } else if (state == Batch::State::Overfull) [[unlikely]] {
    batch.flush(FlushCause::Full);
  } else if (state == Batch::State::Unsettled) [[unlikely]] {
    thread.unsettled = true;
    if (!thread.op_name) settle(thread);
  }
}

void note_write(const Value& before) {
  ThreadState& thread = this_thread();
  thread.has_written |= before.call != thread.call;
}

Buffer& materialize(const Value& value) {
  if (Batch* batch = value.pending_in()) batch->compute(const_cast<Value&>(value), FlushCause::Read);
  if (!value.buffer) raise_failure(value);
  if (value.doubt) require_unspoiled(value, /*may_wait=*/false);
  if (Repetition* repetition = this_thread().repetition) repetition->note_read(value);
  return *value.buffer;
}

void update_in_place(Device device, ir::Prim prim, std::span<const Source> sources, const ir::Attributes& attributes) {
  Batch& batch = batch_for(this_thread(), device);
  // A stand-in that nothing else holds gives its buffer to the result, as any dead input does.
  const Value& base = *sources[0].value;
  auto stand_in = make_ref<Value>(base.dtype, base.size, make_ref<Buffer>(base.buffer->data()));
  std::array<Source, 3> borrowed{sources[0], sources[1], sources[2]};
  borrowed[0].value = stand_in.get();
  if (prim == ir::Prim::Update) borrowed[2].value = stand_in.get();
  const ResultType type{sources[0].shape, base.dtype};
  Ref<Value> result;
  // Earlier readers of the base run first: the planner cannot know that the stand-in is the same memory.
  refuse_round("writes to memory that is shared with NumPy or another library");
  batch.flush(FlushCause::SharedMemory);
  // Others would see a spoiled write.
  for (const Source& source : sources) {
    if (source.value) require_unspoiled(*source.value, /*may_wait=*/true);
  }
  batch.record(prim, borrowed, {&type, 1}, attributes, &result);
  stand_in = nullptr;
  batch.flush(FlushCause::SharedMemory);
  materialize(*result);
  backend(device).synchronize();
}

void flush(Device device, FlushCause cause) { batch_for(this_thread(), device).flush(cause); }

void flush_all(FlushCause cause) {
  const ThreadState& thread = this_thread();
  for (std::size_t i = 0; i < thread.batches.size(); ++i) {
    if (is_present(thread.batches[i]->device())) thread.batches[i]->flush(cause);
  }
}

void synchronize_all(FlushCause cause) {
  // Every device gets its work before the first is waited for.
  SmallVector<Device, 4> used;
  for (Batch* batch : Registry::instance().all()) {
    if (!is_present(batch->device())) continue;
    batch->flush_or_raise(cause);
    if (std::ranges::count(used, batch->device()) == 0) used.push_back(batch->device());
  }
  const Blocking blocking;
  for (const Device device : used) wait_for(device, [&] { backend(device).synchronize(); });
}

std::unique_ptr<Marker> mark(Device device) {
  device = resolve(device);
  flush_device(device, FlushCause::Synchronize);
  if (std::unique_ptr<Marker> marker = backend(device).mark()) return marker;
  synchronize_device(device, FlushCause::Synchronize);
  return std::make_unique<HostMarker>();
}

void halt_other_threads() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  for (Batch* batch : Registry::instance().leased()) {
    if (std::ranges::count(this_thread().batches, batch) > 0) continue;
    while (!batch->lock().try_lock() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(50us);
  }
  drain_for_exit();
}

bool is_in_round() {
  const Repetition* repetition = this_thread().repetition;
  return repetition && repetition->is_intact();
}

void refuse_round(std::string_view obstacle) {
  if (Repetition* repetition = this_thread().repetition) repetition->refuse(obstacle);
}

void raise_failure(const Value& value) {
  if (value.examples) {
    fail(
        "vmap: this needs the elements of a tensor, which differ from one example to the next. Shapes and control "
        "flow cannot depend on them, and such a tensor cannot be used after its vmap has returned");
  }
  if (!value.failure) fail(ErrorKind::OutOfMemory, "a tensor was never computed, because the host ran out of memory");
  fail(value.failure->kind, "a tensor was never computed, because of an earlier error: {}", value.failure->reason);
}

}  // namespace engine

OpCall::OpCall(const char* name) : thread_(&engine::this_thread()) {
  if (thread_->op_name) {
    thread_ = nullptr;
  } else {
    thread_->op_name = name;
    thread_->has_written = false;
    ++thread_->call;
  }
}

OpCall::~OpCall() noexcept(false) {
  if (!thread_) return;
  try {
    if (thread_->unsettled && std::uncaught_exceptions() == 0) [[unlikely]]
      engine::settle(*thread_);
  } catch (...) {
    thread_->op_name = nullptr;
    throw;
  }
  thread_->op_name = nullptr;
}

CompoundCall::CompoundCall() : thread_(&engine::this_thread()) {
  if (std::exchange(thread_->is_in_compound_call, true)) {
    thread_ = nullptr;
  } else {
    for (engine::Batch* batch : thread_->batches) batch->set_patience(true);
  }
}

CompoundCall::~CompoundCall() noexcept(false) {
  if (!thread_) return;
  thread_->is_in_compound_call = false;
  for (engine::Batch* batch : thread_->batches) batch->set_patience(false);
  if (std::uncaught_exceptions() > 0) return;
  for (std::size_t i = 0; i < thread_->batches.size(); ++i) {
    engine::Batch& batch = *thread_->batches[i];
    if (batch.is_large() && engine::is_present(batch.device())) batch.flush(engine::FlushCause::LargeOp);
  }
}

OutsideOp::OutsideOp()
    : thread_(engine::this_thread()),
      name_(std::exchange(thread_.op_name, nullptr)),
      had_written_(thread_.has_written) {}

OutsideOp::~OutsideOp() {
  thread_.op_name = name_;
  thread_.has_written = had_written_;
}

void flush() {
  if (!engine::is_in_round()) engine::flush_all(engine::FlushCause::Step);
}

void synchronize(Device device) {
  engine::synchronize_device(engine::resolve(device), engine::FlushCause::Synchronize);
}

void synchronize() { engine::synchronize_all(engine::FlushCause::Synchronize); }

Stats stats() {
  const Counters& counts = counters();
  Stats totals{.plans = counts.plans,
               .bindings = counts.bindings,
               .packings = counts.packings,
               .epilogues = counts.epilogues,
               .appends = counts.appends,
               .channels_last = counts.channels_last,
               .compiles = counts.compiles,
               .fallbacks = counts.fallbacks,
               .launches = counts.launches,
               .graph_launches = counts.graph_launches,
               .captures = counts.captures,
               .failed_captures = counts.failed_captures,
               .library_calls = counts.library_calls,
               .library_fallbacks = counts.library_fallbacks,
               .waits = counts.waits};
  for (const engine::Batch* batch : engine::Registry::instance().all()) {
    totals.flushes += batch->flushes();
    totals.kernels += batch->kernels();
  }
  return totals;
}

}  // namespace treadle
