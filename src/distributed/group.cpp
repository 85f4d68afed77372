#include "distributed/group.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/blocking.hpp"
#include "core/fail.hpp"
#include "distributed/launcher.hpp"
#include "engine/op_call.hpp"
#include "treadle/runtime.hpp"

namespace treadle::distributed {
namespace {

struct World {
  Lock lock;
  /// Null while it is not initialized.
  std::shared_ptr<Membership> membership;
  Options options;
  /// A rank of `mpirun` joins once and stays to its exit, however often the group is destroyed and made again.
  std::shared_ptr<Membership> with_mpi;
  MpiWorld* mpi = nullptr;
};

World& world() {
  static auto* const the_world = new World;
  return *the_world;
}

[[noreturn]] void fail_uninitialized() {
  fail(ErrorKind::Value, "the process group is not initialized; call init_process_group first");
}

std::shared_ptr<Membership> join_under_mpirun(const Place& launched, Seconds timeout) {
  if (world().with_mpi) return world().with_mpi;
  world().mpi = &join_mpi(launched, timeout);
  std::unique_ptr<Job> job = world().mpi->job();
  const Place place = settle(*job);
  // A rank that fails just goes, and `mpirun` stops the rest.
  const auto leave = [](int status, void* /*argument*/) {
    if (status == 0) world().with_mpi->leave(*world().mpi);
  };
  if (!world().mpi->is_borrowed()) on_exit(leave, nullptr);
  return world().with_mpi = std::make_shared<Membership>(std::move(job), place);
}

std::shared_ptr<Membership> join(const Options& options) {
  const Blocking blocking;
  // `torchrun` may itself be what `mpirun` has started on each machine.
  if (const std::optional<Place> launched = launched_place(); launched && !std::getenv("TORCHELASTIC_RUN_ID"))
    return join_under_mpirun(*launched, options.timeout);
  const int size = options.world_size.value_or(number_in("WORLD_SIZE", 1));
  if (size == 1) return std::make_shared<Membership>(nullptr, Place());
  std::unique_ptr<Job> job = join_gloo(options, size);
  Place place = settle(*job);
  // A launcher knows better than the names of machines, which containers may share or not.
  if (number_in("RANK", -1) == place.rank && number_in("WORLD_SIZE", 1) == size) {
    place.local_rank = number_in("LOCAL_RANK", place.local_rank);
    place.local_size = number_in("LOCAL_WORLD_SIZE", place.local_size);
  }
  return std::make_shared<Membership>(std::move(job), place);
}

}  // namespace

Membership::Membership(std::unique_ptr<Job> job, Place place)
    : job_(std::move(job)), place_(place), process_(getpid()), all_(place.size) {}

Membership::~Membership() {
  // A forked child has none of the job's threads, and must leave its parent's connections open.
  if (getpid() != process_) static_cast<void>(job_.release());  // NOLINT(bugprone-unused-return-value)
}

Job& Membership::job() const {
  if (getpid() != process_) fail("a forked child of a rank is no rank itself");
  if (is_broken_) fail("the ranks are out of step after an earlier failure; start the job again");
  return *job_;
}

void Membership::meet(std::string_view description, Device carrier,
                      const std::function<void(engine::Collectives&)>& transfer) {
  const Seconds timeout = current_options().timeout;
  if (is_alone()) return;
  if (getpid() != process_) job();
  const Blocking blocking;
  const std::lock_guard guard(mutex_);
  job();
  if (!carrier.is_cpu() && gpus_ && carrier != gpu_)
    fail("NCCL connects this rank's {}, so it cannot carry a tensor on {}", gpu_, carrier);
  bool is_agreed = false;
  try {
    is_agreed = announce(description, timeout);
    if (is_agreed && transfer) transfer(collectives_of(carrier));
  } catch (...) {
    mark_broken();  // the other ranks are in the middle of the call
    throw;
  }
  if (is_agreed) return;
  const auto other = std::ranges::find_if(all_, [&](const Intent& intent) { return intent != own_; });
  fail("the ranks disagree: rank {} is about to {}, but rank {} to {}", place_.rank, own_.text.data(),
       other - all_.begin(), other->text.data());
}

/// Whether all ranks announce the same.
bool Membership::announce(std::string_view description, Seconds timeout) {
  own_ = Intent(description);
  if (!job_->exchange(reinterpret_cast<std::byte*>(&own_), reinterpret_cast<std::byte*>(all_.data()), sizeof own_,
                      timeout))
    fail("rank {} has waited {} s for the others to {}", place_.rank, timeout.count(), description);
  for (Intent& intent : all_) intent.text.back() = '\0';
  return std::ranges::count(all_, own_) == std::ssize(all_);
}

engine::Collectives& Membership::collectives_of(Device carrier) {
  if (carrier.is_cpu()) return *job_;
  // Left to itself, NCCL listens on an interface that other machines can reach.
  if (place_.local_size == place_.size) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  if (!gpus_) gpus_ = &connect_gpus(*job_, carrier.index);
  gpu_ = carrier;
  return *gpus_;
}

void Membership::leave(MpiWorld& world) noexcept {
  if (getpid() != process_ || !mutex_.try_lock() || is_broken_) return;
  try {
    world.say_goodbye();
    while (!announce("exit", kLongestWait)) continue;
    world.finish();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): mpirun reports a rank that did not finish
  }
}

void Membership::keep(const std::shared_ptr<void>& request) {
  const std::lock_guard guard(requests_mutex_);
  requests_.push_back(request);
}

void Membership::release(const std::shared_ptr<void>& request) {
  const std::lock_guard guard(requests_mutex_);
  requests_.remove(request);
}

void init_process_group(const Options& options) {
  const OpCall call("init_process_group");
  if (!(options.timeout.count() > 0)) fail(ErrorKind::Value, "the timeout must be positive");
  static constinit Lock joining;
  const std::lock_guard one_at_a_time(joining);
  if (is_initialized()) fail(ErrorKind::Value, "the process group is initialized already");
  const std::shared_ptr<Membership> membership = join(options);
  const auto [rank, size, local_rank, local_size] = membership->place();
  if (options.rank.value_or(rank) != rank || options.world_size.value_or(size) != size) {
    fail(ErrorKind::Value, "got rank={} and world_size={}, but this process is rank {} of {}",
         options.rank.value_or(-1), options.world_size.value_or(-1), rank, size);
  }
  const std::lock_guard guard(world().lock);
  world().membership = membership;
  world().options = options;
}

void destroy_process_group() {
  std::shared_ptr<Membership> last;
  const std::lock_guard guard(world().lock);
  last.swap(world().membership);
}

bool is_initialized() {
  const std::lock_guard guard(world().lock);
  return world().membership != nullptr;
}

std::shared_ptr<Membership> membership_of(const Group& group) {
  const std::lock_guard guard(world().lock);
  if (!world().membership) fail_uninitialized();
  return group.membership ? group.membership : world().membership;
}

Options current_options() {
  const std::lock_guard guard(world().lock);
  if (!world().membership) fail_uninitialized();
  return world().options;
}

int get_rank(const Group& group) { return membership_of(group)->place().rank; }
int get_world_size(const Group& group) { return membership_of(group)->place().size; }
int get_local_rank() { return membership_of({})->place().local_rank; }

void check_rank(int rank, const Group& group) {
  if (const int size = get_world_size(group); rank < 0 || rank >= size)
    fail(ErrorKind::Value, "there is no rank {} in a {} of {}", rank, group.membership ? "group" : "world", size);
}

std::optional<Group> new_group(const std::vector<int>& ranks) {
  const OpCall call("new_group");
  const std::shared_ptr<Membership> all = membership_of({});
  for (const int rank : ranks) {
    check_rank(rank, {});
    if (std::ranges::count(ranks, rank) > 1) fail(ErrorKind::Value, "rank {} is named twice", rank);
  }
  std::unique_ptr<Job> job;
  all->meet(fmt::format("make a group of the ranks {}", Shape(ranks.begin(), ranks.end())), kCpu,
            [&](engine::Collectives& /*host*/) { job = ranks.size() > 1 ? all->job().subgroup(ranks) : nullptr; });
  Place place = all->place();
  const bool is_on_one_machine = place.local_size == place.size;
  place.rank = static_cast<int>(std::ranges::find(ranks, place.rank) - ranks.begin());
  place.size = static_cast<int>(ranks.size());
  place.local_size = is_on_one_machine ? place.size : 0;
  if (place.rank == place.size) return std::nullopt;
  return Group{std::make_shared<Membership>(std::move(job), place)};
}

Device carrier_of(Device device) {
  return device.type == DeviceType::Cuda && current_options().use_nccl ? device : kCpu;
}

void barrier(const Group& group) {
  const OpCall call("barrier");
  synchronize();
  membership_of(group)->meet("wait at a barrier");
}

}  // namespace treadle::distributed
