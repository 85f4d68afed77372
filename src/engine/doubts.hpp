#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <span>

#include "core/blocking.hpp"
#include "engine/value.hpp"

// Which values a late fault has spoiled.
//
// A device goes on after a failed `Check`, and says at the next wait only that some check has failed. So each check
// also marks its outcome in a word on the device, the verdict, and each value knows the checks that it depends on. The
// verdict is read only after a fault.

namespace treadle::engine {

/// The checks that one batch records between two waits.
class Inquiry final : public Counted {
 public:
  /// `verdict` is null, or is known to be 0.
  Inquiry(Batch& batch, Ref<Value> verdict);

  /// Whether it takes further checks.
  bool is_open() const { return state_ == State::Open; }
  /// Numbers a check of the condition `ok`, which this thread has just recorded; null unless the inquiry is open.
  Ref<Doubt> add(const Source& ok, int64_t fault);
  /// Whether the device may have reported one of the checks, so that the next wait would not.
  bool may_be_reported() const;
  /// Finds out which checks have failed. Unless the device `is_idle`, this waits, and so may raise its fault.
  void close(bool is_idle);
  /// Throws if the inquiry, which is closed, has found a failed check among those of `doubt`.
  void raise_if_spoiled(const Doubt& doubt) const;
  /// The verdict, for the next inquiry to go on with, if it is 0. The device then sees the same batch in each step.
  Ref<Value> take_clean_verdict();

 private:
  enum class State : std::uint8_t { Open, Closing, Closed };
  /// Check `n` has bit `n % kBits` of the verdict. Above those is the number of the first check that failed.
  static constexpr int kBits = 40;
  static constexpr int64_t kLastNumber = (int64_t{1} << (63 - kBits)) - 1;

  void record_outcome(const Source& ok, int64_t bit, int64_t number);
  /// Empty if the verdict is lost.
  std::optional<int64_t> read_verdict(const Value* verdict) const;

  Batch& batch_;
  const int64_t faults_before_;
  Lock lock_;
  std::atomic<State> state_{State::Open};
  int64_t count_ = 0;
  std::array<int64_t, kBits> faults_{};
  Ref<Value> verdict_;
  /// The bits of checks that the verdict leaves out. Any fault counts against them.
  int64_t unrecorded_ = 0;
  /// Once it is closed.
  int64_t failed_ = 0;
  int64_t first_failed_ = 0;
};

/// The checks of one inquiry that a value depends on.
struct Doubt final : Counted {
  Doubt(Ref<Inquiry> inquiry, int64_t bits, int64_t latest) : inquiry(std::move(inquiry)), bits(bits), latest(latest) {}

  const Ref<Inquiry> inquiry;
  const int64_t bits;
  /// The highest number among them. Bits are reused, but a value is never blamed for a later check.
  const int64_t latest;
};

/// The doubt of a result of `sources`, which this thread records in `batch`. Throws if one of them is spoiled.
Ref<Doubt> doubt_about(Batch& batch, std::span<const Source> sources);
/// That of the result of a `Check`, given what it has from its sources.
Ref<Doubt> doubt_after_check(Batch& batch, Ref<Doubt> inherited, const Source& ok, int64_t fault);
/// Gives each pending value of a loop's round the doubts of all, since each round reads the one before.
void pool_doubts(std::span<const Ref<Value>> round);

/// Throws if `value` is spoiled. Unless it `may_wait`, a fault that the next wait will raise is left to that.
void require_unspoiled(const Value& value, bool may_wait);
/// Calls `wait`, which waits for `device` and raises its fault. That answers this thread's checks, if all had started.
void wait_for(Device device, const std::function<void()>& wait);

}  // namespace treadle::engine
