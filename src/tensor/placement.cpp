#include "tensor/placement.hpp"

#include "core/geometry.hpp"
#include "tensor/impl.hpp"
#include "tensor/primitives.hpp"

namespace treadle {
namespace {
thread_local constinit Placement* innermost = nullptr;
}

Placement::Placement(Device device) : device(device), outer_(std::exchange(innermost, this)) {}

Placement::~Placement() { innermost = outer_; }

Placement* Placement::current() { return innermost; }

Tensor Placement::bring(const Tensor& x, Device target) {
  if (x.device() == target) return x;
  const Ref<engine::Value> value = impl(x).storage->value();
  // A transposed or broadcast view goes as it lies, so its own device has no work to do.
  const Layout view{x.shape(), x.strides(), 0};
  const int64_t length = extent(view);
  if (x.numel() == 0 || length > 2 * x.numel() || value->is_exposed() || value->dtype != x.dtype() ||
      impl(x).is_negated)
    return prim::transfer(x, target);

  Copy& copy = copies_[{value.get(), x.storage_offset(), length, target.type, target.index}];
  if (!copy.elements.defined()) {
    const Tensor range = prim::alias(x, {{length}, {1}, x.storage_offset()});
    // The copy on the host serves every device.
    copy = {value, prim::transfer(target.is_cpu() ? range : bring(range, kCpu), target)};
  }
  return prim::alias(copy.elements, view);
}

}  // namespace treadle
