#include "distributed/launcher.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "backends/cpu/threads.hpp"
#include "core/environment.hpp"
#include "core/fail.hpp"
#include "distributed/rendezvous.hpp"
#include "treadle/runtime.hpp"

namespace treadle::distributed {
namespace {

/// The variables that hold the fields of a `Place`, under Open MPI and under MPICH and its kin.
constexpr std::array<std::array<const char*, 4>, 2> kLaunchers{{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
}};

/// A function of `libtreadle_<library>.so`.
template <class Function>
Function* load(std::string_view library, const char* symbol, std::string_view what, std::string_view remedy) {
  void* handle = dlopen(own_library(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle ? dlsym(handle, symbol) : nullptr;
  if (!function) fail("this build of Treadle cannot use {} ({}); {}", what, dlerror(), remedy);
  return reinterpret_cast<Function*>(function);
}

struct Machine {
  std::array<char, HOST_NAME_MAX + 1> name{};
  /// Those that a rank may run on; none if that is not known.
  cpu_set_t cores{};
};

/// Each core is divided evenly among the ranks that may run on it, however the launcher has bound them.
void take_share_of_cores(const Machine& own, const std::vector<Machine>& neighbours) {
  const auto count = static_cast<int>(neighbours.size());
  double share = CPU_COUNT(&own.cores) > 0 ? 0 : static_cast<double>(num_threads()) / count;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    const auto may_run = [&](const Machine& rank) { return CPU_ISSET(core, &rank.cores); };
    if (may_run(own)) share += 1.0 / static_cast<double>(std::ranges::count_if(neighbours, may_run));
  }
  constexpr double kRounding = 1e-6;
  cpu::limit_default_threads(static_cast<int>(share + kRounding), count);
}

/// MPI waits for every rank to start it, even one that has ended, and nothing can make it return.
MpiWorld& start_or_exit(MpiWorld* (*start)(), int rank, Seconds timeout) {
  std::jthread watchdog;
  std::promise<void> returned;  // destroyed first, which wakes the watchdog
  watchdog = std::jthread([=, end = returned.get_future()] {
    if (end.wait_for(std::min(timeout, kLongestWait)) == std::future_status::ready) return;
    fmt::print(stderr, "init_process_group: rank {} has waited {} s for the others to call it too\n", rank,
               timeout.count());
    _exit(EXIT_FAILURE);
  });
  return *start();
}

}  // namespace

int number_in(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  if (!text || !*text) return otherwise;
  int number = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), number);
  if (error != std::errc() || *end != '\0') fail(ErrorKind::Value, "{} must be an integer, not '{}'", variable, text);
  return number;
}

std::optional<Place> launched_place() {
  for (const auto& [rank, size, local_rank, local_size] : kLaunchers) {
    if (std::getenv(size))
      return Place{number_in(rank, 0), number_in(size, 1), number_in(local_rank, 0), number_in(local_size, 1)};
  }
  return std::nullopt;
}

MpiWorld& join_mpi(const Place& launched, Seconds timeout) {
  const auto start = load<MpiWorld*()>("mpi", "treadle_mpi", "MPI", "build it where MPI is installed, or use torchrun");
  MpiWorld& world = start_or_exit(start, launched.rank, timeout);
  if (world.size() != launched.size) {
    fail("the launcher started {} ranks, but MPI sees {}; use the mpirun of the MPI that Treadle was built with",
         launched.size, world.size());
  }
  return world;
}

std::unique_ptr<Job> join_gloo(const Options& options, int size) {
  const char* named = std::getenv("MASTER_ADDR");
  std::string host = options.host.empty() && named ? named : options.host;
  const int port = options.port.value_or(number_in("MASTER_PORT", -1));
  const int rank = options.rank.value_or(number_in("RANK", -1));
  // Ranks that are all on this machine have no need to be reached from another.
  if (number_in("LOCAL_WORLD_SIZE", 0) == size) host = "127.0.0.1";
  if (host.empty() || port == -1 || rank == -1) {
    fail(ErrorKind::Value, "a world of {} needs {} to be set, as torchrun does", size,
         host.empty() ? "MASTER_ADDR" : (port == -1 ? "MASTER_PORT" : "RANK"));
  }
  if (rank < 0 || rank >= size) fail(ErrorKind::Value, "there is no rank {} in a world of {}", rank, size);
  if (port < 1 || port > UINT16_MAX) fail(ErrorKind::Value, "the port must be from 1 to 65535, not {}", port);
  auto* connect = load<ConnectGloo>("gloo", "treadle_gloo", "Gloo", "build it where libgloo-dev is installed");
  Rendezvous rendezvous(host, port, rank, size, options.timeout);
  return std::unique_ptr<Job>(connect(rank, size, rendezvous.own_address(), options.timeout,
                                      std::bind_front(&Rendezvous::all_gather, &rendezvous)));
}

Place settle(Job& job) {
  Machine own;
  gethostname(own.name.data(), own.name.size() - 1);
  if (sched_getaffinity(0, sizeof own.cores, &own.cores) != 0) CPU_ZERO(&own.cores);
  std::vector<Machine> all(job.size());
  job.all_gather(reinterpret_cast<std::byte*>(&own), reinterpret_cast<std::byte*>(all.data()), sizeof own);
  const auto is_elsewhere = [&](const Machine& rank) { return rank.name != own.name; };
  const auto earlier = job.rank() - std::count_if(all.begin(), all.begin() + job.rank(), is_elsewhere);
  std::erase_if(all, is_elsewhere);
  take_share_of_cores(own, all);
  return {job.rank(), job.size(), static_cast<int>(earlier), static_cast<int>(all.size())};
}

engine::Collectives& connect_gpus(Job& job, int device_index) {
  constexpr std::string_view kRemedy = "build it where nccl.h is, or go through the host with backend=\"gloo\"";
  return *load<engine::ConnectNccl>("cuda", "treadle_nccl", "NCCL", kRemedy)(device_index, job.rank(), job.size(), job);
}

}  // namespace treadle::distributed
