#include <cstring>
#include <memory>

#include "backends/cpu/allocator.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "engine/op_call.hpp"
#include "tensor/host.hpp"
#include "tensor/impl.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "treadle/memory.hpp"

namespace treadle {
namespace {

class ForeignBuffer final : public Buffer {
 public:
  ForeignBuffer(void* data, std::shared_ptr<void> owner) : Buffer(data), owner_(std::move(owner)) {
    add_outside_view();
  }

 private:
  std::shared_ptr<void> owner_;
};

std::size_t byte_count(const Tensor& x) { return static_cast<std::size_t>(x.numel()) * itemsize(x.dtype()); }

void download(void* destination, const Tensor& contiguous) {
  if (contiguous.device().is_cpu()) {
    std::memcpy(destination, Computed(contiguous).data(), byte_count(contiguous));
    return;
  }
  const Ref<engine::Value> value = impl(contiguous).storage->value();
  const Buffer& source = engine::materialize(*value);
  const std::size_t offset = contiguous.storage_offset() * itemsize(contiguous.dtype());
  engine::download(contiguous.device(), destination, source, offset, byte_count(contiguous));
}

void require_addresses(Device device) {
  if (!engine::has_addresses(device.type))
    fail("the memory of {} cannot be shared with another library; copy the tensor with .cpu()", device);
}

}  // namespace

Computed::Computed(const Tensor& x) {
  forbid_while_tracing();
  // A value that fails now is reported now, and the storage goes back to its last one at the next use.
  value_ = impl(x).storage->value();
  data_ = engine::materialize(*value_).data() + x.storage_offset() * itemsize(x.dtype());
}

Tensor uninitialized(const Shape& shape, DType dtype, Device device) {
  const int64_t count = numel(shape);
  Ref<Buffer> buffer = count > 0 ? cpu::allocate(count * itemsize(dtype)) : make_ref<Buffer>(nullptr);
  return tensor_of(make_ref<engine::Value>(dtype, count, std::move(buffer)), shape, device);
}

Tensor upload(const void* data, const Shape& shape, DType dtype, Device device) {
  const int64_t count = numel(shape);
  if (count == 0) return uninitialized(shape, dtype, device);
  return tensor_of(make_ref<engine::Value>(dtype, count, engine::upload(device, data, dtype, count)), shape, device);
}

Tensor prim::transfer(const Tensor& x, Device device) {
  forbid_while_tracing();
  device = engine::resolve(device);
  if (x.device() == device) return x;
  if (x.numel() == 0) return uninitialized(x.shape(), x.dtype(), device);
  if (device.is_cpu()) {
    Tensor result = uninitialized(x.shape(), x.dtype(), kCpu);
    download(Computed(result).data(), dense(x));
    return result;
  }
  if (device.type == DeviceType::Meta) return upload(nullptr, x.shape(), x.dtype(), device);
  return upload(Computed(dense(transfer(x, kCpu))).data(), x.shape(), x.dtype(), device);
}

Scalar Tensor::item() const {
  if (is_tracing()) return traced_read(*this, [&] { return item(); });
  const OpCall call("item");
  if (numel() != 1) fail("a tensor of shape {} has {} elements, not one", shape(), numel());
  Opaque<16> element{};
  download(&element, *this);
  return load_element(&element, dtype());
}

void Tensor::read(void* destination, DType dtype) const {
  if (is_tracing()) return traced_read(*this, [&] { read(destination, dtype); });
  const OpCall call("read");
  if (numel() > 0) download(destination, prim::dense(prim::cast(*this, dtype)));
}

Tensor from_memory(void* data, const Shape& shape, const Strides& strides, DType dtype, Device device,
                   std::shared_ptr<void> owner) {
  if (is_tracing()) return traced_literal([&] { return from_memory(data, shape, strides, dtype, device, owner); });
  const OpCall call("from_memory");
  check_shape(shape);
  if (strides.size() != shape.size()) fail(ErrorKind::Value, "the strides {} do not fit the shape {}", strides, shape);
  device = engine::resolve(device);
  require_addresses(device);
  if (numel(shape) == 0) return uninitialized(shape, dtype, device);
  Layout layout{shape, strides, 0};
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) layout.strides[d] = std::abs(strides[d]);
    if (layout.strides[d] < 0)
      fail(ErrorKind::Value, "the strides {} must not be negative; copy the array first", strides);
  }
  // A GPU loads a complex number whole.
  if (reinterpret_cast<std::uintptr_t>(data) % itemsize(device.is_cpu() ? real_dtype(dtype) : dtype) != 0) {
    fail(ErrorKind::Value, "the memory is not aligned for {}; copy the array first", dtype);
  }
  auto value = make_ref<engine::Value>(dtype, extent(layout), make_ref<ForeignBuffer>(data, std::move(owner)));
  return tensor_over(make_ref<Storage>(std::move(value)), std::move(layout), dtype, device);
}

std::shared_ptr<void> share_memory(const Tensor& tensor) {
  if (is_tracing()) return traced_read(tensor, [&] { return share_memory(tensor); });
  const OpCall call("share_memory");
  Storage& storage = *impl(tensor).storage;
  const Device device = tensor.device();
  require_addresses(device);
  if (!storage.value()->is_exposed()) {
    engine::flush(device, engine::FlushCause::SharedMemory);
    engine::materialize(*Ref(storage.value()));
    // Clones and other threads' pending work may share the value, and must not see writes from outside.
    if (!storage.value()->unique() && storage.value()->size > 0) {
      const Tensor all = prim::alias(tensor, Layout::dense({storage.value()->size}));
      storage.assign(impl(prim::unary(ir::Prim::Copy, all)).storage->value(), device);
      engine::materialize(*Ref(storage.value()));
    }
  }
  const Ref<Buffer> buffer = storage.value()->buffer;
  if (!device.is_cpu()) synchronize(device);
  buffer->add_outside_view();
  return {buffer->data() + (tensor.numel() > 0 ? tensor.storage_offset() * itemsize(tensor.dtype()) : 0),
          [buffer](void* /*data*/) { buffer->drop_outside_view(); }};
}

}  // namespace treadle
