// Collectives among GPUs. They go on the one stream of all other work, so the host waits for none of them.

#if __has_include(<nccl.h>)

#include <nccl.h>

#include "backends/cuda/runtime/driver.hpp"
#include "core/fail.hpp"
#include "engine/collectives.hpp"

namespace treadle::cuda {
namespace {

using engine::Reduction;

struct Nccl {
  Library library{"NCCL", "nccl", NCCL_MAJOR,
                  "install it, or send CUDA tensors through the host with backend=\"gloo\""};

  TREADLE_IMPORT(ncclGetErrorString);
  TREADLE_IMPORT(ncclGetLastError);
  TREADLE_IMPORT(ncclGetUniqueId);
  TREADLE_IMPORT(ncclCommInitRank);
  TREADLE_IMPORT(ncclAllReduce);
  TREADLE_IMPORT(ncclBroadcast);
  TREADLE_IMPORT(ncclAllGather);
  TREADLE_IMPORT(ncclGroupStart);
  TREADLE_IMPORT(ncclGroupEnd);
  TREADLE_IMPORT(ncclSend);
  TREADLE_IMPORT(ncclRecv);
};

ncclDataType_t type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::Float32 ? ncclFloat32 : ncclFloat64;
  return dtype == DType::Int32 ? ncclInt32 : ncclInt64;
}

ncclRedOp_t op_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::Sum: return ncclSum;
    case Reduction::Product: return ncclProd;
    case Reduction::Min: return ncclMin;
    case Reduction::Max: return ncclMax;
    default: fail(ErrorKind::NotImplemented, "NCCL has no bitwise reductions");
  }
}

/// It lasts as long as the process, since destroying it would wait for ranks that may have failed.
class Communicator final : public engine::Collectives {
 public:
  Communicator(int device_index, int rank, int size, Collectives& host)
      : context_(primary_context(find_device(device_index))) {
    const ContextScope scope(context_);
    ncclUniqueId id{};
    if (rank == 0) require(nccl_.ncclGetUniqueId(&id), "start");
    host.broadcast(reinterpret_cast<std::byte*>(&id), sizeof id, 0);
    require(nccl_.ncclCommInitRank(&handle_, size, id, rank), "connect the ranks, which each need a GPU of their own");
  }

  void all_reduce(const std::byte* input, std::byte* output, std::size_t count, DType dtype,
                  Reduction reduction) override {
    const ContextScope scope(context_);
    require(nccl_.ncclAllReduce(input, output, count, type_of(dtype), op_of(reduction), handle_, kStream), "reduce");
  }

  void broadcast(std::byte* data, std::size_t bytes, int source) override {
    const ContextScope scope(context_);
    require(nccl_.ncclBroadcast(data, data, bytes, ncclUint8, source, handle_, kStream), "broadcast");
  }

  void all_gather(const std::byte* input, std::byte* output, std::size_t bytes) override {
    const ContextScope scope(context_);
    require(nccl_.ncclAllGather(input, output, bytes, ncclUint8, handle_, kStream), "gather");
  }

  void all_to_all(std::span<const engine::Piece> sent, std::span<const engine::Piece> received) override {
    const ContextScope scope(context_);
    require(nccl_.ncclGroupStart(), "exchange");
    for (int other = 0; other < std::ssize(sent); ++other) {
      if (const auto [data, bytes] = sent[other]; bytes > 0)
        require(nccl_.ncclSend(data, bytes, ncclUint8, other, handle_, kStream), "send");
      if (const auto [data, bytes] = received[other]; bytes > 0)
        require(nccl_.ncclRecv(data, bytes, ncclUint8, other, handle_, kStream), "receive");
    }
    require(nccl_.ncclGroupEnd(), "exchange");
  }

 private:
  void require(ncclResult_t result, const char* action) const {
    if (result == ncclSuccess) return;
    fail("NCCL failed to {}: {}. {}", action, nccl_.ncclGetErrorString(result), nccl_.ncclGetLastError(handle_));
  }

  Nccl nccl_;
  CUcontext context_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace
}  // namespace treadle::cuda

extern "C" treadle::engine::ConnectNccl treadle_nccl;

treadle::engine::Collectives* treadle_nccl(int device_index, int rank, int size, treadle::engine::Collectives& host) {
  return new treadle::cuda::Communicator(device_index, rank, size, host);
}

#endif
