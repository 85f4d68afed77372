#include "distributed/job.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>

#include "core/fail.hpp"

namespace treadle::distributed {
namespace {

using engine::Piece;
using engine::Reduction;
using Clock = std::chrono::steady_clock;

/// MPI counts in `int`, and takes scratch memory in proportion to a message.
constexpr std::size_t kMostMessageBytes = std::size_t{64} << 20;

/// MPI takes one thread's call at a time.
std::recursive_mutex turn;

void check(int code, const char* action) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(code, reason.data(), &length);
  fail("MPI failed to {}: {}", action, reason.data());
}

MPI_Datatype type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::Float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == DType::Int32 ? MPI_INT32_T : MPI_INT64_T;
}

MPI_Op op_of(Reduction reduction) {
  return std::array{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR}[static_cast<int>(reduction)];
}

/// Calls `send(offset, bytes)` for each message.
template <class Send>
void in_messages(std::size_t bytes, const Send& send) {
  for (std::size_t done = 0; done < bytes; done += kMostMessageBytes)
    send(done, static_cast<int>(std::min(bytes - done, kMostMessageBytes)));
}

class World final : public MpiWorld {
 public:
  World() {
    MPI_Initialized(&is_borrowed_);
    int provided = 0;
    if (!is_borrowed_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "start");
    check(MPI_Comm_dup(MPI_COMM_WORLD, &farewells_), "connect the ranks");
    MPI_Comm_set_errhandler(farewells_, MPI_ERRORS_RETURN);
    MPI_Comm_size(farewells_, &size_);
  }

  int size() const override { return size_; }
  std::unique_ptr<Job> job() override;
  bool is_borrowed() const override { return is_borrowed_ != 0; }

  void say_goodbye() override {
    const std::lock_guard guard(turn);
    goodbyes_.resize(size_);
    for (int other = 0; other < size_; ++other)
      MPI_Isend(nullptr, 0, MPI_BYTE, other, 0, farewells_, &goodbyes_[other]);
  }

  void finish() override {
    const std::lock_guard guard(turn);
    for (int other = 0; other < size_; ++other) MPI_Recv(nullptr, 0, MPI_BYTE, other, 0, farewells_, MPI_STATUS_IGNORE);
    MPI_Waitall(size_, goodbyes_.data(), MPI_STATUSES_IGNORE);
    MPI_Finalize();
  }

  /// False after the timeout. Fails if one of the world's ranks `awaited` has said goodbye.
  bool wait(std::span<MPI_Request> requests, Seconds timeout, std::span<const int> awaited) const {
    // What a rank sent before its goodbye may come after it.
    constexpr Seconds kGrace(2);
    std::optional<Clock::time_point> goodbye;
    for (const auto start = Clock::now(); !is_done(requests);) {
      const Seconds waited = Clock::now() - start;
      if (waited > timeout) return false;
      // A rank that waits long leaves its core to the others, and wakes late by a small part of its wait.
      if (waited < std::chrono::milliseconds(2)) {
        std::this_thread::yield();
        continue;
      }
      std::this_thread::sleep_for(std::min<Seconds>(waited / 64, std::chrono::milliseconds(5)));
      const auto gone = std::ranges::find_if(awaited, [&](int rank) { return has_said_goodbye(rank); });
      if (gone == awaited.end()) continue;
      if (!goodbye) goodbye = Clock::now();
      if (Clock::now() - *goodbye > kGrace && !is_done(requests)) fail("rank {} has ended", *gone);
    }
    return true;
  }

 private:
  static bool is_done(std::span<MPI_Request> requests) {
    const std::lock_guard guard(turn);
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
          "reach the other ranks");
    return done != 0;
  }

  bool has_said_goodbye(int rank) const {
    const std::lock_guard guard(turn);
    int has = 0;
    MPI_Iprobe(rank, 0, farewells_, &has, MPI_STATUS_IGNORE);
    return has != 0;
  }

  int is_borrowed_ = 0;
  int size_ = 0;
  MPI_Comm farewells_ = MPI_COMM_NULL;
  std::vector<MPI_Request> goodbyes_;
};

struct MpiMessage final : Message {
  MpiMessage(const World& world, int other, std::size_t bytes) : world(world) {
    // A long message may still be on its way well after its sender's goodbye.
    constexpr std::size_t kShort = 4096;
    if (bytes <= kShort) awaited = {other};
  }

  bool wait(Seconds timeout) override { return world.wait(requests, timeout, awaited); }

  const World& world;
  std::vector<int> awaited;
  std::vector<MPI_Request> requests;
};

/// Its communicator is never freed, since that is a call for all its ranks.
class MpiJob final : public Job {
 public:
  /// `members` are their ranks in the world.
  MpiJob(const World& world, MPI_Comm ranks, std::vector<int> members, bool is_whole)
      : world_(world), ranks_(ranks), members_(std::move(members)), is_whole_(is_whole) {
    MPI_Comm_rank(ranks_, &rank_);
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }

  void all_reduce(const std::byte* input, std::byte* output, std::size_t count, DType dtype,
                  Reduction reduction) override {
    const std::lock_guard guard(turn);
    in_messages(count * itemsize(dtype), [&](std::size_t offset, int bytes) {
      const auto elements = static_cast<int>(bytes / itemsize(dtype));
      check(MPI_Allreduce(input + offset, output + offset, elements, type_of(dtype), op_of(reduction), ranks_),
            "reduce");
    });
  }

  void broadcast(std::byte* data, std::size_t bytes, int source) override {
    const std::lock_guard guard(turn);
    in_messages(bytes, [&](std::size_t offset, int part) {
      check(MPI_Bcast(data + offset, part, MPI_BYTE, source, ranks_), "broadcast");
    });
  }

  void all_gather(const std::byte* input, std::byte* output, std::size_t bytes) override {
    const std::lock_guard guard(turn);
    if (bytes * size() <= kMostMessageBytes) {
      const auto count = static_cast<int>(bytes);
      return check(MPI_Allgather(input, count, MPI_BYTE, output, count, MPI_BYTE, ranks_), "gather");
    }
    std::memcpy(output + rank_ * bytes, input, bytes);
    for (int source = 0; source < size(); ++source) broadcast(output + source * bytes, bytes, source);
  }

  bool exchange(const std::byte* input, std::byte* output, int bytes, Seconds timeout) override {
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const std::lock_guard guard(turn);
      check(MPI_Iallgather(input, bytes, MPI_BYTE, output, bytes, MPI_BYTE, ranks_, &request), "reach the other ranks");
    }
    // A rank that is leaving still takes part in the exchanges of the whole world.
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): a test completes the request
    return world_.wait({&request, 1}, timeout, is_whole_ ? std::span<const int>() : members_);
  }

  std::unique_ptr<Message> send(Piece piece, int receiver, int tag) override {
    return start(MPI_Isend, piece, receiver, tag);
  }

  std::unique_ptr<Message> receive(Piece piece, int sender, int tag) override {
    return start(MPI_Irecv, piece, sender, tag);
  }

  std::unique_ptr<Job> subgroup(const std::vector<int>& members) override {
    const std::lock_guard guard(turn);
    const auto own = std::ranges::find(members, rank_);
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(ranks_, own == members.end() ? MPI_UNDEFINED : 0, static_cast<int>(own - members.begin()),
                         &part),
          "make a group");
    return own == members.end() ? nullptr : std::make_unique<MpiJob>(world_, part, members, false);
  }

 private:
  std::unique_ptr<Message> start(auto call, Piece piece, int other, int tag) {
    const std::lock_guard guard(turn);
    auto message = std::make_unique<MpiMessage>(world_, members_[other], piece.bytes);
    in_messages(piece.bytes, [&](std::size_t offset, int bytes) {
      check(call(piece.data + offset, bytes, MPI_BYTE, other, tag, ranks_, &message->requests.emplace_back()),
            "start a message");
    });
    return message;
  }

  const World& world_;
  MPI_Comm ranks_;
  std::vector<int> members_;
  bool is_whole_;
  int rank_ = 0;
};

std::unique_ptr<Job> World::job() {
  MPI_Comm all = MPI_COMM_NULL;
  check(MPI_Comm_dup(farewells_, &all), "connect the ranks");
  std::vector<int> members(size_);
  std::iota(members.begin(), members.end(), 0);
  return std::make_unique<MpiJob>(*this, all, std::move(members), true);
}

}  // namespace
}  // namespace treadle::distributed

extern "C" treadle::distributed::MpiWorld* treadle_mpi() { return new treadle::distributed::World; }
