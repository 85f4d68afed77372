#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <string_view>

#include "distributed/job.hpp"
#include "treadle/distributed.hpp"

// Process groups. All of this fails unless the world is initialized.

namespace treadle::distributed {

/// What a rank is about to do.
struct Intent {
  Intent() = default;
  explicit Intent(std::string_view description) : hash(std::hash<std::string_view>()(description)) {
    description.copy(text.data(), text.size() - 1);
  }
  bool operator==(const Intent&) const = default;

  std::size_t hash = 0;
  /// As much of the description as fits.
  std::array<char, 120> text{};
};

/// This process's part in a group.
class detail::Membership {
 public:
  /// Without a job, it is alone.
  Membership(std::unique_ptr<Job> job, Place place);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  const Place& place() const { return place_; }
  /// Whether there is nobody to talk to.
  bool is_alone() const { return !job_; }
  /// Fails in a forked child, and after a failure that left the ranks out of step.
  Job& job() const;
  void mark_broken() { is_broken_ = true; }

  /// Waits until every rank has come to a call, and fails unless all describe it alike. Then runs `transfer`, if there
  /// is one, with no other thread's call between the two.
  void meet(std::string_view description, Device carrier = kCpu,
            const std::function<void(engine::Collectives&)>& transfer = {});
  /// At the exit of a rank of `mpirun`. It stays for as long as the others work, and tells any that call it that it
  /// will not come.
  void leave(MpiWorld& world) noexcept;

  /// Holds the memory of messages that are on their way, whether anybody waits for them or not.
  void keep(const std::shared_ptr<void>& request);
  void release(const std::shared_ptr<void>& request);

  /// Those that `DataParallel` has shared in this group.
  std::atomic<int> model_count = 0;

 private:
  bool announce(std::string_view description, Seconds timeout);
  engine::Collectives& collectives_of(Device carrier);

  std::unique_ptr<Job> job_;
  Place place_;
  int process_;
  std::mutex mutex_;
  std::atomic<bool> is_broken_ = false;
  Intent own_;
  std::vector<Intent> all_;
  Device gpu_;
  engine::Collectives* gpus_ = nullptr;
  std::mutex requests_mutex_;
  std::list<std::shared_ptr<void>> requests_;
};

using detail::Membership;

std::shared_ptr<Membership> membership_of(const Group& group);
Options current_options();

/// The device in whose memory the tensors of `device` travel: itself, or the CPU.
Device carrier_of(Device device);
/// Fails unless `group` has this rank.
void check_rank(int rank, const Group& group);

/// What `all_reduce` and `broadcast` would write. `what` names `x` in an error.
Tensor reduced(const Tensor& x, ReduceOp op, const Group& group, std::string_view what = "");
Tensor received(const Tensor& x, int source, const Group& group, std::string_view what = "");

/// A row-major tensor for a collective to write.
Tensor allocate(const Shape& shape, DType dtype, Device carrier);

}  // namespace treadle::distributed
