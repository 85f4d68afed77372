#pragma once

#include <optional>

#include "distributed/job.hpp"
#include "treadle/distributed.hpp"

namespace treadle::distributed {

/// The integer in an environment variable, if that is set.
int number_in(const char* variable, int otherwise);

/// Where the environment says that `mpirun` put this process; nothing if it was started otherwise. Loads no library.
std::optional<Place> launched_place();

/// Loads MPI, and joins the job in which `mpirun` gave this process the place `launched`.
MpiWorld& join_mpi(const Place& launched, Seconds timeout);
/// Loads Gloo, and joins the `size` ranks that meet where `options` or the environment say.
std::unique_ptr<Job> join_gloo(const Options& options, int size);

/// Finds the ranks on this machine, and takes this one's share of its cores.
Place settle(Job& job);

/// Loads NCCL, and connects one GPU of each rank.
engine::Collectives& connect_gpus(Job& job, int device_index);

}  // namespace treadle::distributed
