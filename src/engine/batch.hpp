#pragma once

#include <span>
#include <vector>

#include "core/blocking.hpp"
#include "core/pointer_map.hpp"
#include "engine/bounded_cache.hpp"
#include "engine/doubts.hpp"
#include "engine/engine.hpp"
#include "engine/executables.hpp"
#include "engine/profiling.hpp"
#include "engine/recording.hpp"
#include "engine/recovery.hpp"

namespace treadle::engine {

struct CompiledLoop;
struct ThreadState;

/// One thread's pending work for one device. Only that thread records; any thread may flush. A batch is never
/// destroyed, but passed on to a later thread, so a pending value's pointer to it is always good.
class Batch {
 public:
  explicit Batch(Device device);

  enum class State : std::uint8_t {
    Settled,
    Unsettled,  ///< `settle` has something to decide
    Overfull,   ///< one op has recorded so much, as a recurrent layer can, that it cannot wait for the op's end
  };

  /// Sets one value for each of `types`.
  State record(ir::Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
               const ir::Attributes& attributes, Ref<Value>* results);

  /// At the end of an op of `thread`: flushes if the op must have run, if memory is running short, or if the batch is
  /// full and this is a good place to cut. Throws if the op's own results cannot be computed.
  void settle(const ThreadState& thread);
  /// A value that cannot be computed raises when it is used, and not here, unless the whole run is lost.
  void flush(FlushCause cause);
  /// As `flush`, but throws for any value that is held.
  void flush_or_raise(FlushCause cause);
  /// Flushes, and throws if there is still no memory for `value`, which is or was pending here.
  void compute(Value& value, FlushCause cause);
  /// The batch is empty. What is recorded next is a round of a loop, which is not cut unless it has to be.
  void begin_round(std::span<const Ref<Value>> inputs);

  /// Within a compound call, no primitive is urgent, and more work may wait. Only the thread that records may use this.
  void set_patience(bool is_patient);
  /// Whether the pending work is as much as an urgent primitive's, and is no round of a loop.
  bool is_large();
  bool is_empty();
  /// Whether `value`, which was recorded here, is neither stalled nor failed.
  bool can_use(const Value& value);
  /// The latest one. Only the thread that records may use this.
  Ref<Inquiry>& inquiry() { return inquiry_; }
  Device device() const { return device_; }
  Lock& lock() { return lock_; }
  int64_t flushes() const { return flushes_.load(std::memory_order_relaxed); }
  int64_t kernels() const { return kernels_.load(std::memory_order_relaxed); }

 private:
  friend class Repetition;

  /// What is left to do once the lock is released.
  struct Outcome {
    /// Why the whole run is lost.
    std::optional<Error> error{};
    /// Why some values were not computed, and those of them that are held.
    std::optional<Error> obstacle{};
    std::vector<Ref<Value>> unfinished{};
    /// Why the batch did not compile, if its primitives then did, one at a time.
    std::optional<Error> avoided{};
    std::optional<DeviceRun> profiled{};
  };

  ir::NodeId node_of(Value& value);
  /// Null if every source is computed, failed or a node of this batch.
  Value* first_absent(std::span<const Source> sources) const;
  void append(ir::Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
              const ir::Attributes& attributes, Ref<Value>* results);
  /// Records a stalled value again, after the stalled ones that it needs.
  void revive(Value& stalled);
  void follow_recipe(Value& value);
  /// Asks the device, and sets how much may be recorded before it is asked again.
  bool is_sure_to_fit(std::uint32_t call);
  void count_dead_bytes();
  /// Whether the batch has passed `factor` times one of its bounds.
  bool exceeds(int factor) const;
  /// `stalled` is revived first, if it still is.
  Outcome run_pending(FlushCause cause, std::uint64_t cut = 0, Value* stalled = nullptr);
  /// Tries an unfinished value again, by itself, and throws if that does not help.
  void insist_on(Value& value, FlushCause cause);
  bool mark_held();
  Outcome execute();
  Outcome recover();
  DeviceRun run_profiled(Compiled& compiled);
  void count_run(int64_t kernels);
  /// The values are no longer pending, but for those that have stalled.
  void clear();
  void report(const Compiled& compiled, bool is_new) const;

  const Device device_;
  Backend& backend_;
  const FlushLimits usual_limits_;
  FlushLimits limits_;
  Lock lock_;

  Recording recording_;
  /// By node. A value that only this list holds is not stored.
  std::vector<Ref<Value>> values_;
  PointerMap input_nodes_;
  int64_t work_ = 0;
  /// The large inputs; the bytes of those added since all were last looked at; and of those that were dead then.
  std::vector<const Value*> large_inputs_;
  int64_t new_input_bytes_ = 0;
  int64_t dead_bytes_ = 0;
  /// Of the results since the device was last asked for room, and what it then had room for.
  int64_t unchecked_bytes_ = 0;
  int64_t allowance_;
  bool urgent_ = false;
  bool reads_exposed_ = false;
  /// A digest of the last few primitives, now and at the last cut.
  std::uint64_t recent_ = 0;
  std::uint64_t recent_at_cut_ = 0;

  Ref<Inquiry> inquiry_;

  std::atomic<bool> in_round_{false};
  FlushCause round_ended_by_ = FlushCause::Read;
  /// By node, in a profile.
  std::vector<std::string> op_names_;

  Executables executables_;
  BoundedCache<std::shared_ptr<CompiledLoop>> loops_;
  std::vector<Ref<Buffer>*> buffers_;
  std::atomic<int64_t> flushes_{0};
  std::atomic<int64_t> kernels_{0};
};

}  // namespace treadle::engine
