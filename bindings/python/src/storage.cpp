#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "array_view.hpp"
#include "core/blocking.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "tensor/bytes.hpp"
#include "tensor/host.hpp"
#include "tensor/shared_memory.hpp"
#include "treadle/memory.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/view.hpp"

// What `treadle.storage` is made of. Python holds a storage as the uint8 tensor of all its bytes.

namespace treadle::python {
namespace {

Shape shape_of(nb::handle integers) {
  Shape shape;
  for (const nb::handle item : integers) shape.push_back(nb::cast<int64_t>(owned(PyNumber_Index(item.ptr()))));
  return shape;
}

void set_view(const Tensor& x, const Tensor& source, int64_t offset, nb::handle size, nb::handle stride) {
  set_(x, source, offset, shape_of(size), shape_of(stride));
}

/// A storage of its own in the memory of the contiguous `bytes`.
Tensor storage_within(const Tensor& bytes) {
  const std::shared_ptr<void> memory = share_memory(bytes);
  return from_memory(memory.get(), bytes.shape(), {1}, DType::UInt8, bytes.device(), memory);
}

/// `view` is a flat memoryview, which keeps the memory where it is.
Tensor buffer_bytes(nb::handle view) {
  const OpCall call("frombuffer");
  const ArrayView bytes(view, PyBUF_C_CONTIGUOUS);
  // A write to read-only memory would end the process.
  if (!has_writable_memory(view)) return from_host(bytes.buffer.buf, {bytes.buffer.len}, DType::UInt8);
  return from_memory(bytes.buffer.buf, {bytes.buffer.len}, {1}, DType::UInt8, kCpu, keep_alive(view));
}

Tensor read_file_range(int descriptor, int64_t start, int64_t count) {
  const OpCall call("from_file");
  Tensor bytes = uninitialized({count}, DType::UInt8, kCpu);
  std::byte* data = Computed(bytes).data();
  const Blocking blocking;
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor, data + done, count - done, start + done);
    if (got == 0) fail("the file ends at byte {}, before {}", start + done, start + count);
    if (got < 0 && errno != EINTR) fail("cannot read the file: {}", std::generic_category().message(errno));
    done += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

const Section kSection{[](nb::module_& module) {
  module.def("storage_bytes", storage_bytes);
  module.def("storage_identity",
             [](const Tensor& x) { return reinterpret_cast<std::uintptr_t>(impl(x).storage.get()); });
  module.def("whole_storage", whole_storage);
  module.def("storage_within", storage_within);
  module.def("is_exposed", [](const Tensor& x) { return impl(x).storage->value()->is_exposed(); });
  module.def("is_negated", [](const Tensor& x) { return impl(x).is_negated; });
  module.def("grow_storage", grow_storage);
  module.def("move_storage", move_storage);
  module.def("set_view", set_view);
  module.def("buffer_bytes", buffer_bytes);
  module.def("read_file_range", read_file_range);
  module.def("share_with_processes", share_with_processes);
  module.def("shared_descriptor", shared_descriptor);
  module.def("map_shared", map_shared);
}};

}  // namespace
}  // namespace treadle::python
