// NCCL, among processes that leave their parts in files of the folder $STAND_IN_EXCHANGE.

#if __has_include(<nccl.h>)

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "stand_in.hpp"

using stand_in::require;
using stand_in::require_device_memory;

struct ncclComm {
  std::string prefix;
  int rank = 0;
  int size = 0;
  int calls = 0;
  /// The messages so far, by their sender and their receiver.
  std::map<std::pair<int, int>, int> messages{};

  static void write(const std::string& path, const void* data, std::size_t bytes) {
    const std::string draft = path + ".draft";
    std::FILE* file = std::fopen(draft.c_str(), "wb");
    require(file && std::fwrite(data, 1, bytes, file) == bytes, "cannot write to STAND_IN_EXCHANGE");
    std::fclose(file);
    std::rename(draft.c_str(), path.c_str());
  }

  static void read(const std::string& path, void* data, std::size_t bytes) {
    std::FILE* file = nullptr;
    while (!(file = std::fopen(path.c_str(), "rb"))) usleep(200);
    require(std::fread(data, 1, bytes, file) == bytes && std::fgetc(file) == EOF, "ranks disagree on a size");
    std::fclose(file);
  }

  /// The bytes of every rank, one after another.
  std::vector<char> exchange(const void* own, std::size_t bytes) {
    const std::string stem = prefix + "." + std::to_string(calls++) + ".";
    write(stem + std::to_string(rank), own, bytes);
    std::vector<char> all(bytes * size);
    for (int owner = 0; owner < size; ++owner) read(stem + std::to_string(owner), &all[owner * bytes], bytes);
    return all;
  }

  std::string next_message(int sender, int receiver) {
    const int count = messages[{sender, receiver}]++;
    return prefix + ".from" + std::to_string(sender) + "to" + std::to_string(receiver) + "." + std::to_string(count);
  }
};

namespace {

/// What the open group receives, once it has sent everything.
std::optional<std::vector<std::function<void()>>> receipts;

/// Gives `finish` every rank's input, after the stream's earlier work.
template <class Finish>
ncclResult_t collective(ncclComm_t comm, CUstream stream, const void* input, std::size_t bytes, const Finish& finish) {
  require_device_memory(input, bytes);
  stand_in::enqueue(stream, [=] { finish(comm->exchange(input, bytes)); });
  // A GPU would get on by itself, while this process waits for another rank that waits for this work.
  cuStreamSynchronize(stream);
  return ncclSuccess;
}

template <class T>
ncclResult_t all_reduce(const void* input, void* output, std::size_t count, ncclRedOp_t op, ncclComm_t comm,
                        CUstream stream) {
  require_device_memory(output, count * sizeof(T));
  return collective(comm, stream, input, count * sizeof(T), [=](const std::vector<char>& all) {
    std::memcpy(output, all.data(), count * sizeof(T));
    for (std::size_t i = count; i < count * comm->size; ++i) {
      T& a = static_cast<T*>(output)[i % count];
      const T b = reinterpret_cast<const T*>(all.data())[i];
      a = op == ncclSum ? a + b : op == ncclProd ? a * b : op == ncclMin ? std::min(a, b) : std::max(a, b);
    }
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "invalid usage"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "Duplicate GPU detected"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int count = 0;
  std::snprintf(id->internal, sizeof id->internal, "%d-%d", getpid(), ++count);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  const char* folder = std::getenv("STAND_IN_EXCHANGE");
  require(folder && id.internal[0], "NCCL needs STAND_IN_EXCHANGE, and the id that one rank made");
  *comm = new ncclComm{std::string(folder) + "/" + id.internal, rank, size};
  CUdevice device = 0;
  cuCtxGetDevice(&device);
  const char own = static_cast<char>(device);
  return std::ranges::count((*comm)->exchange(&own, 1), own) == 1 ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  switch (type) {
    case ncclInt32: return all_reduce<std::int32_t>(input, output, count, op, comm, stream);
    case ncclInt64: return all_reduce<std::int64_t>(input, output, count, op, comm, stream);
    case ncclFloat32: return all_reduce<float>(input, output, count, op, comm, stream);
    case ncclFloat64: return all_reduce<double>(input, output, count, op, comm, stream);
    default: stand_in::misuse("the stand-in reduces no such type");
  }
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t bytes, ncclDataType_t type, int source,
                           ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclUint8, "the stand-in broadcasts bytes only");
  require_device_memory(output, bytes);
  return collective(comm, stream, input, bytes,
                    [=](const std::vector<char>& all) { std::memcpy(output, &all[source * bytes], bytes); });
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t bytes, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  require(type == ncclUint8, "the stand-in gathers bytes only");
  require_device_memory(output, bytes * comm->size);
  return collective(comm, stream, input, bytes,
                    [=](const std::vector<char>& all) { std::memcpy(output, all.data(), all.size()); });
}

ncclResult_t ncclGroupStart() {
  receipts.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(receipts.has_value(), "no group of calls is open");
  for (const auto& receive : *receipts) receive();
  receipts.reset();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, std::size_t bytes, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(type == ncclUint8 && receipts, "the stand-in sends bytes only, within a group of calls");
  require_device_memory(data, bytes);
  stand_in::enqueue(stream, [=] { ncclComm::write(comm->next_message(comm->rank, peer), data, bytes); });
  cuStreamSynchronize(stream);
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* data, std::size_t bytes, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  require(type == ncclUint8 && receipts, "the stand-in receives bytes only, within a group of calls");
  require_device_memory(data, bytes);
  receipts->emplace_back([=] {
    stand_in::enqueue(stream, [=] { ncclComm::read(comm->next_message(peer, comm->rank), data, bytes); });
    cuStreamSynchronize(stream);
  });
  return ncclSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
