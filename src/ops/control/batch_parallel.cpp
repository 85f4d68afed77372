#include <algorithm>
#include <ranges>

#include "core/interrupt.hpp"
#include "engine/engine.hpp"
#include "ops/control/shard.hpp"
#include "ops/support.hpp"
#include "tensor/placement.hpp"
#include "treadle/control.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/runtime.hpp"

// One thread records the shards in turn, and the devices then run them together. So the shards draw from the generator
// in a fixed order, and the function needs no care for threads.

namespace treadle {
namespace {

thread_local constinit const Shard* innermost_shard = nullptr;

/// Tensors that are made in it go to the shard's device.
class ShardScope {
 public:
  explicit ShardScope(Shard shard)
      : shard_(shard),
        outer_(std::exchange(innermost_shard, &shard_)),
        default_device_(default_device()),
        current_device_(current_device(shard.device.type)) {
    engine::set_devices(shard.device, shard.device);
  }
  ShardScope(const ShardScope&) = delete;
  ShardScope& operator=(const ShardScope&) = delete;
  ~ShardScope() {
    innermost_shard = outer_;
    engine::set_devices(default_device_, current_device_);
  }

 private:
  Shard shard_;
  const Shard* outer_;
  Device default_device_;
  Device current_device_;
};

std::vector<Device> choose_devices(const Tensors& inputs, std::vector<Device> devices) {
  for (Device& device : devices) device = engine::resolve(device);
  if (!devices.empty()) return devices;
  if (innermost_shard) return {innermost_shard->device};
  Device like = inputs.empty() ? kCpu : inputs[0].device();
  if (like.is_cpu()) like = default_device();
  if (like.is_cpu()) like = best_device();
  for (int index = 0; index < device_count(like.type); ++index) devices.push_back(engine::resolve({like.type, index}));
  if (devices.empty()) devices.push_back(engine::resolve(like));
  return devices;
}

/// By shard. The first shards get one more row where the rows do not divide.
std::vector<Tensors> scatter(const Tensors& inputs, int64_t num_shards, const std::vector<Device>& devices) {
  std::vector<Tensors> parts(num_shards);
  for (const Tensor& input : inputs) {
    const auto index = &input - inputs.data();
    if (input.dim() == 0) fail(ErrorKind::Value, "input {} has no axis to split; let the function capture it", index);
    const int64_t rows = input.size(0);
    if (rows != inputs[0].size(0)) {
      fail(ErrorKind::Value,
           "the inputs must have the same first size, but input 0 has the shape {} and input {} has {}",
           inputs[0].shape(), index, input.shape());
    }
    for (int64_t shard = 0, start = 0; shard < num_shards; ++shard) {
      const int64_t length = rows / num_shards + (shard < rows % num_shards);
      const Tensor part = narrow(input, 0, std::exchange(start, start + length), length);
      const Device device = devices[shard % devices.size()];
      parts[shard].push_back(part.device() == device ? clone(part) : part.to(device));
    }
  }
  return parts;
}

Tensors gather(const std::vector<Tensors>& results, Device home) {
  const Tensors& first = results[0];
  for (const Tensors& shard : results) {
    if (shard.size() == first.size()) continue;
    fail(ErrorKind::Value, "shard 0 returned {} tensors, but shard {} returned {}", first.size(),
         &shard - results.data(), shard.size());
  }
  Tensors joined;
  for (std::size_t i = 0; i < first.size(); ++i) {
    Tensors column;
    for (const Tensors& shard : results) {
      const Tensor& x = shard[i];
      const bool fits =
          x.dtype() == first[i].dtype() && x.dim() == first[i].dim() &&
          (x.dim() == 0 || std::equal(x.shape().begin() + 1, x.shape().end(), first[i].shape().begin() + 1));
      if (!fits) {
        fail(ErrorKind::Value, "result {} is {} {} in shard 0 and {} {} in shard {}; only the first size may differ", i,
             first[i].dtype(), first[i].shape(), x.dtype(), x.shape(), column.size());
      }
      column.push_back(x.to(home));
    }
    joined.push_back(first[i].dim() == 0 ? stack(column) : cat(column));
  }
  return joined;
}

}  // namespace

const Shard* current_shard() { return innermost_shard; }

Tensors batch_parallel(const Function& fn, const Tensors& inputs, int64_t num_shards,
                       const std::vector<Device>& devices) {
  // A program names no device.
  if (is_tracing()) return door::call("batch_parallel", {fn, inputs, num_shards});
  constexpr int64_t kMostShards = 1 << 16;
  std::vector<Device> used;
  std::vector<Tensors> tensors;
  {
    const OpCall call("batch_parallel");
    if (num_shards < 1 || num_shards > kMostShards)
      fail(ErrorKind::Value, "`num_shards` must be from 1 to {}, not {}", kMostShards, num_shards);
    used = choose_devices(inputs, devices);
    used.resize(std::min<std::size_t>(used.size(), num_shards));
    tensors = scatter(inputs, num_shards, used);
  }

  const bool has_rivals = std::ranges::count(used, used[0]) != std::ssize(used);
  const auto start_devices = [&] {
    if (has_rivals) engine::flush_all(engine::FlushCause::Shard);
  };
  {
    Placement placement(used[0]);
    for (std::size_t shard = 0; shard < tensors.size(); ++shard) {
      if (shard % used.size() == 0) start_devices();
      if (shard > 0) check_interrupt();
      placement.device = used[shard % used.size()];
      const ShardScope scope({placement.device, has_rivals || (innermost_shard && innermost_shard->has_rivals)});
      tensors[shard] = fn(Tensors(std::move(tensors[shard])));
    }
  }
  start_devices();

  const OpCall call("batch_parallel");
  return gather(tensors, inputs.empty() ? used[0] : inputs[0].device());
}

namespace {

Tensors batch_parallel_on(const Function& fn, const Tensors& inputs, int64_t num_shards, std::string_view names) {
  std::vector<Device> devices;
  for (const auto name : std::views::split(names, ','))
    devices.emplace_back(std::string_view(name.begin(), name.end()));
  return batch_parallel(fn, inputs, num_shards, devices);
}

const table::Rows kRows{
    table::op<batch_parallel_on>("batch_parallel(fn, inputs, num_shards, devices=None)", 0,
                                 "`fn` on shards of `inputs`. `devices` has names with commas between them."),
};

}  // namespace
}  // namespace treadle
