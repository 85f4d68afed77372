#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/memory_plan.hpp"
#include "core/buffer.hpp"
#include "engine/value.hpp"
#include "treadle/runtime.hpp"

// What the engine asks of a device.

namespace treadle::engine {

/// When a device worked on `plan.steps[step]`, in nanoseconds of the host's `std::chrono::steady_clock`.
struct StepTime {
  int step = 0;
  int64_t start = 0;
  int64_t end = 0;
};
/// Called at most once, after the device has been waited for. It may outlive the executable that made it.
using ReadTimes = std::function<std::vector<StepTime>()>;

/// A plan bound to sizes. It belongs to one batch, so only one thread runs it at a time.
class Executable {
 public:
  virtual ~Executable() = default;

  /// `buffers[id]` points to the buffer of node `id`, for every input and every held result, and is null otherwise.
  /// The results' buffers are set here. If an `ErrorKind::OutOfMemory` is thrown, nothing has been written.
  virtual void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) = 0;

  /// As `run`, for the profiler. If it gives no function, the profiler waits for the device and times the whole batch.
  virtual ReadTimes run_timed(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments) {
    run(buffers, arguments);
    return nullptr;
  }

  /// The scratch memory that a run takes beyond the slots of its memory plan, where that is known.
  virtual std::size_t workspace_bytes() const { return 0; }
};

/// How one round of a counted loop leads to the next. A round is an ordinary graph.
struct Loop {
  /// The `Input` node `input` is, in each round but the first, what `result` was in the one before. The two have one
  /// dtype and number of elements. `input` is not held and may have no reader; `result` is held and is no `Input`.
  struct Carry {
    ir::NodeId input = ir::kNone;
    ir::NodeId result = ir::kNone;
  };
  /// The counter of a `Random`: in round `i`, from 0, it is `arguments[argument] + i * step`, which wraps.
  struct Counter {
    std::int32_t argument = ir::kNone;
    ir::Word step = 0;
  };

  /// No node is in two. Every other input is held, and no other result is.
  std::vector<Carry> carries;
  std::vector<Counter> counters;
};

class LoopExecutable {
 public:
  virtual ~LoopExecutable() = default;

  /// As `Executable::run`, for `count` > 0 rounds: the results' buffers are set to those of the last. The carried
  /// inputs' buffers are used up, even if it throws.
  virtual void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> arguments, int64_t count) = 0;
  /// As `Executable::workspace_bytes`.
  virtual std::size_t workspace_bytes() const { return 0; }
};

/// The loop that runs `round` once for each round. Any back end can use it.
std::unique_ptr<LoopExecutable> loop_over(std::unique_ptr<Executable> round, Loop loop);

/// A point in the work of a device.
class Marker {
 public:
  virtual ~Marker() = default;

  virtual bool is_reached() const = 0;
  virtual void wait() const = 0;
  /// `later` is of the same device. It waits for both.
  virtual int64_t nanoseconds_until(const Marker& later) const = 0;
};

/// When the engine flushes without being asked. Work is in the nanoseconds that two CPU cores would take.
struct FlushLimits {
  /// A primitive of this much work, or a compound call of as much, runs at the end of the outermost call.
  int64_t urgent_work = 0;
  int64_t pending_work = 0;
  /// Of the inputs that only the batch keeps alive.
  int64_t pending_bytes = 0;
};

/// One device. Any thread may call it, and its work runs in the order of the calls. It is never destroyed.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Executable> compile(const compiler::Plan& plan, ir::Graph graph) = 0;
  /// `plan` and `graph` are those of one round.
  virtual std::unique_ptr<LoopExecutable> compile_loop(const compiler::Plan& plan, ir::Graph graph, Loop loop) {
    return loop_over(compile(plan, std::move(graph)), std::move(loop));
  }
  /// If not, a composite is decomposed, and another primitive runs on the CPU. Asked only of those that are never
  /// fused, other than `Empty` and `Update`. For one that is no composite, the first operand must decide.
  virtual bool supports(ir::Prim prim, std::span<const Source> operands, const ir::Attributes& attributes) const = 0;
  virtual FlushLimits limits() const = 0;
  /// Whether this many more bytes could be allocated now, as far as is known. It is asked a few times for each large
  /// batch, and should take no longer than a microsecond while there is plenty.
  virtual bool has_room(int64_t /*bytes*/) { return true; }
  /// Whatever else `compile` depends on; an executable is reused only while this stays the same.
  virtual ir::Word settings() const { return 0; }

  /// A new buffer with the `count` > 0 elements at `source`, which may be reused as soon as this returns.
  virtual Ref<Buffer> upload(const void* source, DType dtype, int64_t count) = 0;
  /// These two wait, and then raise the first fault since the last wait. `offset` is in bytes.
  virtual void download(void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  /// The end of the work so far; or null, if the device can only be waited for.
  virtual std::unique_ptr<Marker> mark() { return nullptr; }

  /// Whether the device is gone for good, and the program has been told. Waiting for all devices then leaves it out.
  virtual bool is_lost() const { return false; }

  virtual DeviceInfo info() = 0;
  virtual MemoryUse memory_use() = 0;
  virtual void reset_peak_memory() = 0;
  virtual void empty_cache() = 0;
};

/// Whether the buffers of such a device have addresses, which other libraries can be given.
constexpr bool has_addresses(DeviceType type) { return type == DeviceType::Cpu || type == DeviceType::Cuda; }

/// The back end of such a device.
class AddressedBackend : public Backend {
 public:
  /// Throws `ErrorKind::OutOfMemory`, after it has tried again with an empty cache.
  virtual Ref<Buffer> allocate(std::size_t bytes) = 0;
};

/// The devices of one type.
class Platform {
 public:
  virtual ~Platform() = default;

  virtual int device_count() = 0;
  /// What is missing, when there is no device.
  virtual std::string why_unavailable() = 0;
  /// Starts the device on the first call.
  virtual Backend& backend(int index) = 0;
};

/// These two platforms are linked in. Any other is in `libtreadle_<type>.so`, beside the core library, which exports
/// `extern "C" Platform* treadle_platform()` and is loaded on first use.
Platform& cpu_platform();
Platform& meta_platform();
Platform& platform(DeviceType type);

/// `device` with its index filled in. Throws, with the reason, if it is absent.
Device resolve(Device device);
Backend& backend(Device resolved);

}  // namespace treadle::engine
