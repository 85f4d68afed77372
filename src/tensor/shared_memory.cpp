#include "tensor/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/fail.hpp"
#include "engine/op_call.hpp"
#include "tensor/bytes.hpp"
#include "tensor/primitives.hpp"
#include "treadle/memory.hpp"

// Storages that several processes see. Their memory is exposed for good.

namespace treadle {
namespace {

[[noreturn]] void fail_to_share(int error, int64_t bytes) {
  fail(
      error == ENOMEM || error == ENOSPC ? ErrorKind::OutOfMemory : ErrorKind::Runtime, "cannot share {} bytes: {}{}",
      bytes, std::generic_category().message(error),
      error == EMFILE ? "; each shared storage keeps a file open, so clone received tensors or raise `ulimit -n`" : "");
}

class SharedBuffer final : public Buffer {
 public:
  SharedBuffer(void* data, int64_t bytes, int descriptor) : Buffer(data), descriptor(descriptor), bytes_(bytes) {
    add_outside_view();
  }
  ~SharedBuffer() override {
    munmap(data(), bytes_);
    close(descriptor);
  }

  const int descriptor;

 private:
  int64_t bytes_;
};

/// Takes over `descriptor`, which is negative if the call that gave it has just failed.
Tensor map_file(int descriptor, int64_t bytes) {
  if (descriptor < 0) fail_to_share(errno, bytes);
  // Reserving the pages now turns a later SIGBUS into an error.
  const int refusal = posix_fallocate(descriptor, 0, bytes);
  void* data = refusal == 0 ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (data == MAP_FAILED) {
    const int error = refusal != 0 ? refusal : errno;
    close(descriptor);
    fail_to_share(error, bytes);
  }
  auto value = make_ref<engine::Value>(DType::UInt8, bytes, make_ref<SharedBuffer>(data, bytes, descriptor));
  return tensor_of(std::move(value), {bytes}, DType::UInt8, kCpu);
}

}  // namespace

void move_storage(const Tensor& x, const Tensor& destination) {
  const WriteTurn turn(x);
  prim::write(storage_bytes(destination), storage_bytes(x));
  impl(x).storage->assign(impl(destination).storage->value());
  adopt_dtype(x);
}

void share_with_processes(const Tensor& tensor) {
  const OpCall call("share_memory_");
  if (!tensor.device().is_cpu()) fail("only memory on the CPU can be shared, and the tensor is on {}", tensor.device());
  const WriteTurn turn(tensor);
  const int64_t bytes = impl(tensor).storage->byte_count();
  if (bytes == 0 || shared_descriptor(tensor) >= 0) return;
  move_storage(tensor, map_file(memfd_create("treadle", MFD_CLOEXEC), bytes));
}

int shared_descriptor(const Tensor& tensor) {
  const Ref<engine::Value> value = impl(tensor).storage->value();
  const auto* shared = value->is_exposed() ? dynamic_cast<const SharedBuffer*>(value->buffer.get()) : nullptr;
  return shared ? shared->descriptor : -1;
}

Tensor map_shared(int descriptor, int64_t bytes) {
  const OpCall call("map_shared");
  if (bytes <= 0) fail(ErrorKind::Value, "the number of bytes must be positive, not {}", bytes);
  return map_file(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), bytes);
}

}  // namespace treadle
