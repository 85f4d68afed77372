#include "distributed/rendezvous.hpp"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/fail.hpp"
#include "core/interrupt.hpp"

namespace treadle::distributed {
namespace {

constexpr std::array<char, 8> kProtocol{'t', 'r', 'e', 'a', 'd', 'l', 'e', '1'};
/// Connections that have not greeted yet, beyond one for each rank.
constexpr std::size_t kMostStrangers = 64;
constexpr int kPollMilliseconds = 20;

struct Greeting {
  std::array<char, 8> protocol = kProtocol;
  std::int32_t rank = 0;
  std::int32_t size = 0;
};

std::string last_error() { return std::generic_category().message(errno); }

/// IPv4 where the host has both, so that all ranks choose alike.
std::pair<sockaddr_storage, socklen_t> resolve(const std::string& host, int port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* all = nullptr;
  if (const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &all))
    fail(ErrorKind::Connection, "cannot find the address of '{}': {}", host, gai_strerror(code));
  const addrinfo* chosen = all;
  for (const addrinfo* each = all; each && chosen->ai_family != AF_INET; each = each->ai_next) {
    if (each->ai_family == AF_INET) chosen = each;
  }
  std::pair<sockaddr_storage, socklen_t> result{{}, chosen->ai_addrlen};
  std::memcpy(&result.first, chosen->ai_addr, chosen->ai_addrlen);
  freeaddrinfo(all);
  return result;
}

/// `end` is `getsockname` or `getpeername`. Empty if the socket has no such end.
std::string address_of(int socket, decltype(getsockname)* end, bool with_port) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (end(socket, reinterpret_cast<sockaddr*>(&address), &length) != 0) return {};
  getnameinfo(reinterpret_cast<sockaddr*>(&address), length, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format("{}{}{}", host.data(), with_port ? ":" : "", with_port ? port.data() : "");
}

void set_option(int socket, int option, int value) { setsockopt(socket, SOL_SOCKET, option, &value, sizeof value); }

}  // namespace

Rendezvous::Socket::~Socket() {
  if (descriptor >= 0) close(descriptor);
}

Rendezvous::Rendezvous(const std::string& host, int port, int rank, int size, Seconds timeout)
    : place_(fmt::format("{}:{}", host, port)), rank_(rank), size_(size), timeout_(timeout) {
  const auto [storage, length] = resolve(host, port);
  const auto* address = reinterpret_cast<const sockaddr*>(&storage);
  while (sockets_.empty()) {
    Socket own(socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (own.descriptor < 0) fail(ErrorKind::Connection, "cannot make a socket: {}", last_error());
    set_option(own.descriptor, SO_REUSEADDR, 1);
    if (rank == 0) {
      if (bind(own.descriptor, address, length) != 0 || listen(own.descriptor, SOMAXCONN) != 0)
        fail(ErrorKind::Connection, "rank 0 cannot listen on {}: {}", place_, last_error());
      gather_ranks(own);
      return;
    }
    if (connect(own.descriptor, address, length) == 0 || errno == EINPROGRESS) wait_for({own.descriptor}, POLLOUT);
    // While nobody listens, the system may give a socket the very port that it calls.
    const std::string peer = address_of(own.descriptor, getpeername, true);
    if (!peer.empty() && peer != address_of(own.descriptor, getsockname, true)) {
      sockets_.push_back(std::move(own));
    } else {
      poll(nullptr, 0, kPollMilliseconds);
      pause();
    }
  }
  Greeting greeting{.rank = rank, .size = size};
  transfer(sockets_[0], reinterpret_cast<std::byte*>(&greeting), sizeof greeting, true);
}

void Rendezvous::gather_ranks(const Socket& listener) {
  sockets_.resize(size_);
  std::vector<Socket> waiting;
  while (std::ranges::count(sockets_, -1, &Socket::descriptor) > 1) {
    std::vector<int> watched;
    watched.reserve(waiting.size() + 1);
    for (const Socket& socket : waiting) watched.push_back(socket.descriptor);
    watched.push_back(listener.descriptor);
    if (const std::size_t ready = wait_for(watched, POLLIN); ready < waiting.size()) {
      admit(std::move(waiting[ready]));
      waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(ready));
    } else if (Socket caller(accept4(listener.descriptor, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
               caller.descriptor >= 0) {
      // It is not ready before its whole greeting is there, so a silent caller holds nobody up.
      set_option(caller.descriptor, SO_RCVLOWAT, sizeof(Greeting));
      if (waiting.size() >= kMostStrangers + size_) waiting.erase(waiting.begin());
      waiting.push_back(std::move(caller));
    }
  }
}

void Rendezvous::admit(Socket socket) {
  Greeting greeting;
  if (recv(socket.descriptor, &greeting, sizeof greeting, 0) != sizeof greeting || greeting.protocol != kProtocol)
    return;
  if (greeting.size != size_)
    fail("rank 0 is in a world of {}, but a rank came to {} from one of {}", size_, place_, greeting.size);
  if (greeting.rank <= 0 || greeting.rank >= size_ || sockets_[greeting.rank].descriptor >= 0)
    fail("two processes came to {} as rank {}", place_, greeting.rank);
  set_option(socket.descriptor, SO_RCVLOWAT, 1);
  sockets_[greeting.rank] = std::move(socket);
}

void Rendezvous::pause() const {
  check_interrupt();
  if (std::chrono::steady_clock::now() - start_ > timeout_)
    fail("rank {} has waited {} s for the others to call it too, at {}", rank_, timeout_.count(), place_);
}

std::size_t Rendezvous::wait_for(const std::vector<int>& sockets, short events) const {
  std::vector<pollfd> polled;
  polled.reserve(sockets.size());
  for (const int socket : sockets) polled.push_back({socket, events, 0});
  do {
    pause();
  } while (poll(polled.data(), polled.size(), kPollMilliseconds) <= 0);
  return std::ranges::find_if(polled, [](const pollfd& each) { return each.revents != 0; }) - polled.begin();
}

void Rendezvous::transfer(const Socket& socket, std::byte* data, std::size_t bytes, bool is_sent) const {
  while (bytes > 0) {
    wait_for({socket.descriptor}, is_sent ? POLLOUT : POLLIN);
    const ssize_t done =
        is_sent ? send(socket.descriptor, data, bytes, MSG_NOSIGNAL) : recv(socket.descriptor, data, bytes, 0);
    if (done < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (done <= 0) fail("another rank has ended while they met at {}", place_);
    data += done;
    bytes -= done;
  }
}

std::string Rendezvous::own_address() const { return address_of(sockets_.back().descriptor, getsockname, false); }

void Rendezvous::all_gather(const std::byte* input, std::byte* output, std::size_t bytes) {
  std::memcpy(output + rank_ * bytes, input, bytes);
  if (rank_ != 0) {
    transfer(sockets_[0], output + rank_ * bytes, bytes, true);
    return transfer(sockets_[0], output, size_ * bytes, false);
  }
  for (int other = 1; other < size_; ++other) transfer(sockets_[other], output + other * bytes, bytes, false);
  for (int other = 1; other < size_; ++other) transfer(sockets_[other], output, size_ * bytes, true);
}

}  // namespace treadle::distributed
