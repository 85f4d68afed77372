// Ranks that Gloo connects by TCP, each with each. The end of a process closes its connections, which fails whatever
// waits on them.

#include "distributed/job.hpp"

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/fail.hpp"

namespace treadle::distributed {
namespace {

using engine::Piece;
using engine::Reduction;
using Buffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

/// The first byte of a slot tells its use. Gloo's own are small numbers.
constexpr std::uint64_t kExchangeSlot = std::uint64_t{0xf0} << 56;
constexpr std::uint64_t kMessageSlot = std::uint64_t{0xf1} << 56;

std::chrono::milliseconds rounded(Seconds time) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::min(time, kLongestWait));
}

class Mesh final : public gloo::Context {
 public:
  Mesh(int own_rank, int count, std::shared_ptr<gloo::transport::Device> device, Seconds timeout)
      : Context(own_rank, count) {
    setTimeout(rounded(timeout));
    device_ = std::move(device);
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(getTimeout());
  }

  static constexpr std::size_t kAddressBytes = gloo::transport::Address::kMaxByteSize;

  /// An address for each other rank to connect to.
  std::vector<std::byte> listen() {
    std::vector<std::byte> addresses(size * kAddressBytes);
    for (int other = 0; other < size; ++other) {
      if (other == rank) continue;
      const std::vector<char> address = transportContext_->createPair(other)->address().bytes();
      std::memcpy(&addresses[other * kAddressBytes], address.data(), address.size());
    }
    return addresses;
  }

  /// `addresses_of(rank)` is what `listen` gave there.
  void connect(const auto& addresses_of) {
    for (int other = 0; other < size; ++other) {
      const auto* address = reinterpret_cast<const char*>(addresses_of(other) + rank * kAddressBytes);
      if (other != rank) getPair(other)->connect({address, address + getPair(other)->address().bytes().size()});
    }
  }

  /// Runs `work`, and gives false if that timed out.
  bool attempt(Seconds timeout, const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    try {
      work();
      return true;
    } catch (const gloo::Exception& error) {
      // So that the failure also reaches the ranks that wait for this one.
      closeConnections();
      if (std::chrono::steady_clock::now() - start >= timeout) return false;
      const std::string_view text = error.what();
      fail("another rank has ended, or cannot be reached: {}", text.substr(text.find("] ") + 2));
    }
  }

  void run(const std::function<void()>& work) {
    if (!attempt(getTimeout(), work))
      fail("rank {} has waited {} s for the others", rank, Seconds(getTimeout()).count());
  }
};

template <class T>
gloo::AllreduceOptions::Func combiner(Reduction reduction) {
  const auto each = [](auto combine) {
    return [combine](void* result, const void* a, const void* b, std::size_t count) {
      const auto* first = static_cast<const T*>(a);
      std::transform(first, first + count, static_cast<const T*>(b), static_cast<T*>(result), combine);
    };
  };
  if (reduction == Reduction::Min) return each([](T a, T b) { return std::min(a, b); });
  if (reduction == Reduction::Max) return each([](T a, T b) { return std::max(a, b); });
  if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    if (reduction == Reduction::And) return each(std::bit_and());
    if (reduction == Reduction::Or) return each(std::bit_or());
    if (reduction == Reduction::Xor) return each(std::bit_xor());
    return reduction == Reduction::Sum ? gloo::AllreduceOptions::Func(each(std::plus<Wrapping>()))
                                       : each(std::multiplies<Wrapping>());
  } else {
    return reduction == Reduction::Sum ? gloo::AllreduceOptions::Func(each(std::plus())) : each(std::multiplies());
  }
}

class GlooMessage final : public Message {
 public:
  GlooMessage(std::shared_ptr<Mesh> mesh, Piece piece, int other, int tag, bool is_sent)
      : mesh_(std::move(mesh)), buffer_(mesh_->createUnboundBuffer(piece.data, piece.bytes)), is_sent_(is_sent) {
    // Gloo ends the process if a message is longer than its buffer, so only equal lengths may match.
    constexpr std::uint64_t kPrime = (1 << 26) - 5;
    const std::uint64_t slot = kMessageSlot | static_cast<std::uint64_t>(tag) << 26 | piece.bytes % kPrime;
    mesh_->run([&] { is_sent ? buffer_->send(other, slot) : buffer_->recv(other, slot); });
  }

  bool wait(Seconds timeout) override {
    return mesh_->attempt(
        timeout, [&] { is_sent_ ? buffer_->waitSend(rounded(timeout)) : buffer_->waitRecv(rounded(timeout)); });
  }

 private:
  std::shared_ptr<Mesh> mesh_;
  Buffer buffer_;
  bool is_sent_;
};

class GlooJob final : public Job {
 public:
  explicit GlooJob(std::shared_ptr<Mesh> mesh) : mesh_(std::move(mesh)) {}

  int rank() const override { return mesh_->rank; }
  int size() const override { return mesh_->size; }

  void all_reduce(const std::byte* input, std::byte* output, std::size_t count, DType dtype,
                  Reduction reduction) override {
    std::memcpy(output, input, count * itemsize(dtype));
    const auto reduce_as = [&]<class T>(T* elements) {
      gloo::AllreduceOptions options(mesh_);
      options.setOutput(elements, count);
      options.setReduceFunction(combiner<T>(reduction));
      mesh_->run([&] { gloo::allreduce(options); });
    };
    if (dtype == DType::Float32) return reduce_as(reinterpret_cast<float*>(output));
    if (dtype == DType::Float64) return reduce_as(reinterpret_cast<double*>(output));
    dtype == DType::Int32 ? reduce_as(reinterpret_cast<std::int32_t*>(output))
                          : reduce_as(reinterpret_cast<std::int64_t*>(output));
  }

  void broadcast(std::byte* data, std::size_t bytes, int source) override {
    gloo::BroadcastOptions options(mesh_);
    options.setOutput(data, bytes);
    options.setRoot(source);
    mesh_->run([&] { gloo::broadcast(options); });
  }

  void all_gather(const std::byte* input, std::byte* output, std::size_t bytes) override {
    gloo::AllgatherOptions options(mesh_);
    options.setInput(const_cast<std::byte*>(input), bytes);
    options.setOutput(output, bytes * size());
    mesh_->run([&] { gloo::allgather(options); });
  }

  /// Not in a ring, so that each rank waits on the connection of any that has gone.
  bool exchange(const std::byte* input, std::byte* output, int bytes, Seconds timeout) override {
    const auto each = static_cast<std::size_t>(bytes);
    std::memcpy(output + rank() * each, input, each);
    const Buffer buffer = mesh_->createUnboundBuffer(output, each * size());
    return mesh_->attempt(timeout, [&] {
      for (int other = 0; other < size(); ++other) {
        if (other == rank()) continue;
        buffer->recv(other, kExchangeSlot, other * each, each);
        buffer->send(other, kExchangeSlot, rank() * each, each);
      }
      for (int count = 1; count < size(); ++count) buffer->waitRecv(rounded(timeout));
      for (int count = 1; count < size(); ++count) buffer->waitSend(rounded(timeout));
    });
  }

  std::unique_ptr<Message> send(Piece piece, int receiver, int tag) override {
    return std::make_unique<GlooMessage>(mesh_, piece, receiver, tag, true);
  }

  std::unique_ptr<Message> receive(Piece piece, int sender, int tag) override {
    return std::make_unique<GlooMessage>(mesh_, piece, sender, tag, false);
  }

  std::unique_ptr<Job> subgroup(const std::vector<int>& members) override {
    const auto count = static_cast<int>(members.size());
    const auto own = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
    const auto mesh =
        own < count ? std::make_shared<Mesh>(own, count, mesh_->getDevice(), mesh_->getTimeout()) : nullptr;
    std::vector<std::byte> addresses(count * Mesh::kAddressBytes);
    if (mesh) mesh_->run([&] { addresses = mesh->listen(); });
    std::vector<std::byte> all(size() * addresses.size());
    all_gather(addresses.data(), all.data(), addresses.size());
    if (!mesh) return nullptr;
    mesh_->run([&] { mesh->connect([&](int member) { return &all[members[member] * addresses.size()]; }); });
    return std::make_unique<GlooJob>(mesh);
  }

 private:
  std::shared_ptr<Mesh> mesh_;
};

}  // namespace

extern "C" ConnectGloo treadle_gloo;

Job* treadle_gloo(int rank, int size, const std::string& address, Seconds timeout, const Introduction& introduce) try {
  gloo::transport::tcp::attr where;
  if (const char* interface = std::getenv("GLOO_SOCKET_IFNAME")) where.iface = interface;
  where.hostname = address;
  const auto mesh = std::make_shared<Mesh>(rank, size, gloo::transport::tcp::CreateDevice(where), timeout);
  const std::vector<std::byte> addresses = mesh->listen();
  std::vector<std::byte> all(size * addresses.size());
  introduce(addresses.data(), all.data(), addresses.size());
  mesh->run([&] { mesh->connect([&](int other) { return &all[other * addresses.size()]; }); });
  return new GlooJob(mesh);
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail("Gloo cannot listen on {}: {}", address, error.what());
}

}  // namespace treadle::distributed
