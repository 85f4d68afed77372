#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/profiling.hpp"
#include "engine/ready_loop.hpp"
#include "engine/value.hpp"

// Makes a loop on the device from rounds that the host records as ordinary work.
//
// A round that leaves nothing behind but its results is a function of its inputs, and is repeated at once. One that
// does leave something, as by a write in place, is repeated once it matches the round before: each input is then either
// the same value as last time or a result of last time, and that says what is carried. Any other round just runs.

namespace treadle::engine {

inline constexpr std::string_view kUsesDevices = "works on more than one device";
inline constexpr std::string_view kHasLongLoop = "has a long loop in it";

/// One loop, on one thread.
class Repetition {
 public:
  /// A long loop runs in parts, so that it can be interrupted. A device that runs loops itself is waited for
  /// between them, and so gets the loop whole unless `may_wait`.
  explicit Repetition(bool may_wait) : may_wait_(may_wait) {}
  Repetition(const Repetition&) = delete;
  Repetition& operator=(const Repetition&) = delete;
  ~Repetition() { refuse({}); }

  /// Runs this thread's pending work, and starts a round with these inputs, which are distinct and on `device`.
  void begin_round(std::span<const Ref<Value>> inputs, Device device);
  /// Ends the round, which gave a distinct result for each input, and tries to make it the first of `count`. Returns
  /// how many rounds `results` now come after. `obstacle` is a reason not to try.
  int64_t end_round(std::span<Ref<Value>> results, int64_t count, std::string_view obstacle);

  bool was_repeated() const { return was_repeated_; }
  /// If the last round was not, why. It completes "the body ...", and is empty if the user has asked for that.
  const std::string& obstacle() const { return obstacle_; }

  // What happens during a round.

  bool is_intact() const;
  std::size_t recorded_nodes() const;
  void note_batch(Batch& batch);
  void note_read(const Value& value);
  void refuse(std::string_view obstacle);

 private:
  /// What must be equal in two rounds, and the values that one left behind.
  struct Trail {
    std::vector<ir::Word> key;
    /// With each random counter replaced by its generator's identity.
    std::vector<ir::Word> arguments;
    std::vector<Ref<Value>> reads;
    /// By node; null unless it is held.
    std::vector<Ref<Value>> values;
  };
  using Carries = std::vector<Loop::Carry>;

  void leave_thread();
  // From here to `run_part`, the batch is locked.
  /// Whether the whole round is still pending.
  bool leave_batch();
  void describe_round(Trail& trail, const std::vector<RandomStream>& streams) const;
  std::optional<Carries> carries_of_function(std::span<Ref<Value>> results);
  std::optional<Carries> carries_since(Trail& before, const Trail& now);
  std::shared_ptr<CompiledLoop> compile_round(const Carries& carries, const std::vector<RandomStream>& streams);
  ReadyLoop ready_loop(const Carries& carries, std::vector<RandomStream> streams);
  /// Returns how many rounds it started.
  int64_t run_part(ReadyLoop& loop, int64_t most_rounds);
  void end_part(int64_t rounds, bool is_last);
  void run_function(ReadyLoop& loop, int64_t count);

  const bool may_wait_;
  /// Null until the round has an input or records something.
  Batch* batch_ = nullptr;
  bool is_recording_ = false;
  bool was_repeated_ = false;
  std::string obstacle_;
  /// They are the batch's first nodes.
  std::size_t input_count_ = 0;
  DrawLog draws_;
  std::vector<Ref<Value>> reads_;
  std::optional<Trail> last_round_;

  /// The rounds of the next part; 0 before the first.
  int64_t part_ = 0;
  int64_t part_start_ = 0;
  /// Of the loop that is running, in a profile.
  std::shared_ptr<const KernelList> kernels_;
};

}  // namespace treadle::engine
