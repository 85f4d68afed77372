#include "distributed/launcher.hpp"

#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "backends/cpu/threads.hpp"
#include "core/environment.hpp"
#include "core/fail.hpp"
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

/// Each core is divided evenly among the ranks that may run on it, however the launcher has bound them.
void take_share_of_cores(Job& job) {
  const Place place = job.place();
  cpu_set_t own;
  const bool is_known = sched_getaffinity(0, sizeof own, &own) == 0;
  if (!is_known) CPU_ZERO(&own);
  std::vector<cpu_set_t> all(place.local_size);
  job.exchange_locally(reinterpret_cast<std::byte*>(&own), reinterpret_cast<std::byte*>(all.data()), sizeof own);
  double share = is_known ? 0 : static_cast<double>(num_threads()) / place.local_size;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    const auto may_run = [&](const cpu_set_t& cores) { return CPU_ISSET(core, &cores); };
    if (may_run(own)) share += 1.0 / static_cast<double>(std::ranges::count_if(all, may_run));
  }
  constexpr double kRounding = 1e-6;
  cpu::limit_default_threads(static_cast<int>(share + kRounding), place.local_size);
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

Job& join_job(const Place& launched) {
  Job& job = *load<Job*()>("mpi", "treadle_job", "MPI", "build it where MPI is installed")();
  if (job.place().size != launched.size) {
    fail("the launcher started {} ranks, but MPI sees {}; use the mpirun of the MPI that Treadle was built with",
         launched.size, job.place().size);
  }
  take_share_of_cores(job);
  return job;
}

engine::Collectives& connect_gpus(Job& job, int device_index) {
  constexpr std::string_view kRemedy = "build it where nccl.h is, or go through the host with backend=\"mpi\"";
  const Place place = job.place();
  return *load<engine::ConnectNccl>("cuda", "treadle_nccl", "NCCL", kRemedy)(device_index, place.rank, place.size, job);
}

}  // namespace treadle::distributed
