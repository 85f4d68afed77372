#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/collectives.hpp"

namespace treadle::distributed {

using Seconds = std::chrono::duration<double>;

/// Waits of more than this would overflow a clock.
inline constexpr Seconds kLongestWait{1e9};

struct Place {
  int rank = 0;
  int size = 1;
  /// Among the ranks on this machine.
  int local_rank = 0;
  int local_size = 1;
};

/// A message on its way. Its memory has to stay until it has arrived, and for ever after a failure.
class Message {
 public:
  virtual ~Message() = default;
  /// False after the timeout. Fails if the other rank has gone.
  virtual bool wait(Seconds timeout) = 0;
};

/// Some processes, and the collectives of their host memory. One thread calls those at a time, and any thread may
/// start and wait for messages. After a timeout or a failure it is of no further use.
class Job : public engine::Collectives {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// As `all_gather`, for a few bytes. False after the timeout, and then the buffers have to stay.
  virtual bool exchange(const std::byte* input, std::byte* output, int bytes, Seconds timeout) = 0;

  /// Messages of one `tag`, which is positive, arrive in order.
  virtual std::unique_ptr<Message> send(engine::Piece piece, int receiver, int tag) = 0;
  virtual std::unique_ptr<Message> receive(engine::Piece piece, int sender, int tag) = 0;
  void all_to_all(std::span<const engine::Piece> sent, std::span<const engine::Piece> received) final;

  /// Every rank calls it. The job of `members`, in that order; null for the other ranks.
  virtual std::unique_ptr<Job> subgroup(const std::vector<int>& members) = 0;
};

/// libtreadle_mpi.so exports `extern "C" MpiWorld* treadle_mpi()`, which joins the processes that `mpirun` started.
class MpiWorld {
 public:
  virtual ~MpiWorld() = default;

  virtual int size() const = 0;
  virtual std::unique_ptr<Job> job() = 0;
  /// Whether another library of this process started MPI, and so will finish it.
  virtual bool is_borrowed() const = 0;
  /// Makes those that wait for this rank in a subgroup, or for its message, fail.
  virtual void say_goodbye() = 0;
  /// Every rank must call this. If a process ends without it, `mpirun` stops the others and reports an error.
  virtual void finish() = 0;
};

/// `Collectives::all_gather`, by whatever connects the ranks so far.
using Introduction = std::function<void(const std::byte* input, std::byte* output, std::size_t bytes)>;

/// libtreadle_gloo.so exports this as `treadle_gloo`. The rank listens on its own `address` while they connect.
using ConnectGloo = Job*(int rank, int size, const std::string& address, Seconds timeout,
                         const Introduction& introduce);

}  // namespace treadle::distributed
