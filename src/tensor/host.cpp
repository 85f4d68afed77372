#include <cstring>
#include <memory>

#include "backends/cpu/allocator.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "engine/op_call.hpp"
#include "tensor/batching.hpp"
#include "tensor/bytes.hpp"
#include "tensor/host.hpp"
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
  const Computed elements(contiguous);
  if (contiguous.device().is_cpu()) {
    std::memcpy(destination, elements.data(), byte_count(contiguous));
  } else {
    engine::download(contiguous.device(), destination, elements.buffer(), elements.offset(), byte_count(contiguous));
  }
}

/// `data` holds what a value of `dtype` may.
Tensor upload_as_it_is(const void* data, const Shape& shape, DType dtype, Device device) {
  const int64_t count = numel(shape);
  if (count == 0) return uninitialized(shape, dtype, device);
  const DType native = native_dtype(dtype);
  return tensor_of(make_ref<engine::Value>(native, count, engine::upload(device, data, native, count)), shape, dtype,
                   device);
}

bool has_only_zeros_and_ones(const std::uint8_t* bytes, int64_t count) {
  std::uint8_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (int64_t i = 0; i < count; ++i) bits |= bytes[i];
  return bits <= 1;
}

/// Adds an outside view to the memory of the tensor's storage, which the caller has the turn for.
void expose(const Tensor& tensor) {
  Storage& storage = *impl(tensor).storage;
  if (const auto value = storage.value(); value->is_exposed() && value->buffer->keep_exposed()) return;
  engine::flush(tensor.device(), engine::FlushCause::SharedMemory);
  engine::materialize(*storage.value());
  // From outside, any byte can be written.
  if (storage.value()->dtype == DType::Bool) adopt_dtype(relabelled(tensor, DType::UInt8));
  if (storage.try_to_expose()) return;
  // Clones and other threads' pending work share the value, and must not see writes from outside.
  Ref<engine::Value> own = impl(prim::unary(ir::Prim::Copy, whole_storage(tensor))).storage->value();
  engine::materialize(*own).add_outside_view();
  storage.assign(std::move(own));
}

void require_addresses(Device device) {
  if (!engine::has_addresses(device.type))
    fail("the memory of {} cannot be shared with another library; copy the tensor with .cpu()", device);
}

}  // namespace

Computed::Computed(const Tensor& x)
    : value_(impl(x).storage->value()), offset_(x.storage_offset() * itemsize(x.dtype())) {
  forbid_while_tracing();
  if (has_elements_of(*value_, x)) {
    engine::materialize(*value_);
  } else {
    *this = Computed(decoded(x, value_));
  }
}

Tensor uninitialized(const Shape& shape, DType dtype, Device device) {
  const int64_t count = numel(shape);
  Ref<Buffer> buffer = count > 0 ? cpu::allocate(count * itemsize(dtype)) : make_ref<Buffer>(nullptr);
  return tensor_of(make_ref<engine::Value>(native_dtype(dtype), count, std::move(buffer)), shape, dtype, device);
}

Tensor upload(const void* data, const Shape& shape, DType dtype, Device device) {
  if (dtype != DType::Bool || has_only_zeros_and_ones(static_cast<const std::uint8_t*>(data), numel(shape)))
    return upload_as_it_is(data, shape, dtype, device);
  return prim::cast(upload_as_it_is(data, shape, DType::UInt8, device), dtype);
}

Tensor prim::transfer(const Tensor& x, Device device) {
  forbid_while_tracing();
  device = engine::resolve(device);
  if (x.device() == device) return x;
  if (x.numel() == 0) return uninitialized(x.shape(), x.dtype(), device);
  if (const Levels levels = levels_of(x); !levels.empty())
    return as_examples(transfer(all_examples(x, levels), device), levels);
  if (device.is_cpu()) {
    Tensor result = uninitialized(x.shape(), x.dtype(), kCpu);
    download(Computed(result).data(), dense(x));
    return result;
  }
  if (device.type == DeviceType::Meta) return upload_as_it_is(nullptr, x.shape(), x.dtype(), device);
  return upload_as_it_is(Computed(dense(transfer(x, kCpu))).data(), x.shape(), x.dtype(), device);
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
  if (reinterpret_cast<std::uintptr_t>(data) % alignment_of(dtype, device) != 0) {
    fail(ErrorKind::Value, "the memory is not aligned for {}; copy the array first", dtype);
  }
  const DType held = dtype == DType::Bool ? DType::UInt8 : native_dtype(dtype);
  auto value = make_ref<engine::Value>(held, extent(layout), make_ref<ForeignBuffer>(data, std::move(owner)));
  return tensor_over(make_ref<Storage>(std::move(value)), std::move(layout), dtype, device);
}

std::shared_ptr<void> share_memory(const Tensor& tensor) {
  if (is_tracing()) return traced_read(tensor, [&] { return share_memory(tensor); });
  const OpCall call("share_memory");
  const Device device = tensor.device();
  require_addresses(device);
  require_resolved(tensor);
  const WriteTurn turn(tensor);
  expose(tensor);
  const Ref<Buffer> buffer = impl(tensor).storage->value()->buffer;
  const std::size_t offset = tensor.numel() > 0 ? tensor.storage_offset() * itemsize(tensor.dtype()) : 0;
  std::shared_ptr<void> memory(buffer->data() + offset, [buffer](void* /*data*/) { buffer->drop_outside_view(); });
  if (!device.is_cpu()) synchronize(device);
  return memory;
}

Tensor storage_bytes(const Tensor& tensor) {
  forbid_while_tracing("a use of a tensor's storage");
  return alias_as(tensor, DType::UInt8, Layout::dense({impl(tensor).storage->byte_count()}));
}

}  // namespace treadle
