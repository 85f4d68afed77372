#pragma once

#include <string>
#include <utility>
#include <vector>

#include "distributed/job.hpp"

namespace treadle::distributed {

/// The first contact between ranks that no MPI has introduced. Rank 0 listens on one address until all have come.
class Rendezvous {
 public:
  Rendezvous(const std::string& host, int port, int rank, int size, Seconds timeout);

  /// The address by which this rank reached the others, and so they can reach it.
  std::string own_address() const;
  void all_gather(const std::byte* input, std::byte* output, std::size_t bytes);

 private:
  class Socket {
   public:
    explicit Socket(int descriptor = -1) : descriptor(descriptor) {}
    Socket(Socket&& other) noexcept : descriptor(std::exchange(other.descriptor, -1)) {}
    Socket& operator=(Socket&& other) noexcept {
      std::swap(descriptor, other.descriptor);
      return *this;
    }
    ~Socket();

    int descriptor;
  };

  void gather_ranks(const Socket& listener);
  void admit(Socket socket);
  /// Until one of `sockets` is ready for `events`, whose position it gives.
  std::size_t wait_for(const std::vector<int>& sockets, short events) const;
  void pause() const;
  void transfer(const Socket& socket, std::byte* data, std::size_t bytes, bool is_sent) const;

  std::string place_;
  int rank_;
  int size_;
  Seconds timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  /// At rank 0, one for each rank; elsewhere, that to rank 0.
  std::vector<Socket> sockets_;
};

}  // namespace treadle::distributed
