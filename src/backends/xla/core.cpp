#include "backends/xla/core.hpp"

#include <array>
#include <cstring>

#include "backends/cpu/allocator.hpp"
#include "backends/xla/stablehlo/builder.hpp"
#include "core/environment.hpp"
#include "ir/fault.hpp"

namespace treadle::xla {
namespace {

/// Each batch that is queued holds its results' memory.
constexpr std::size_t kMostRunning = 16;
/// To read a part of a buffer, copying this many more bytes costs less than a program that cuts the part out.
constexpr std::size_t kSpareBytes = 1 << 18;

using Fault = std::array<int64_t, 2>;

}  // namespace

XlaBuffer::XlaBuffer(Core& core, DType dtype, int64_t count, DeviceArray array, Ref<Buffer> on_host)
    : Buffer(nullptr), dtype(dtype), count(count), array(std::move(array)), on_host(std::move(on_host)), core_(core) {
  const int64_t allocated = core.allocated_ += bytes();
  int64_t peak = core.peak_;
  while (peak < allocated && !core.peak_.compare_exchange_weak(peak, allocated)) {
  }
}

XlaBuffer::~XlaBuffer() { core_.allocated_ -= bytes(); }

Core::Core(const Client& client, Programs& programs, int index)
    : client(client),
      programs(programs),
      index(index),
      total_memory(client.memory(index).total),
      has_tpu_limits(client.platform() == "tpu" || environment("TREADLE_XLA_TPU_LIMITS") == "1"),
      no_fault_(client.upload(index, Fault{}.data(), DType::Int64, 2)),
      fault_(no_fault_) {}

Ref<Buffer> Core::upload(const void* source, DType dtype, int64_t count) {
  if (!lacks(dtype))
    return make_ref<XlaBuffer>(*this, dtype, count, client.upload(index, source, dtype, count), nullptr);
  Ref<Buffer> copy = cpu::allocate(count * itemsize(dtype));
  std::memcpy(copy->data(), source, count * itemsize(dtype));
  return make_ref<XlaBuffer>(*this, dtype, count, nullptr, std::move(copy));
}

void Core::download(void* destination, const XlaBuffer& source, std::size_t offset, std::size_t bytes) {
  const auto all = static_cast<std::size_t>(source.bytes());
  Ref<Buffer> whole = source.on_host;
  if (!whole) {
    if (bytes == all) return client.download(destination, source.array, bytes);
    if (all > 2 * bytes + kSpareBytes) {
      const std::size_t size = itemsize(source.dtype);
      return client.download(destination, slice(source, offset / size, bytes / size), bytes);
    }
    whole = cpu::allocate(all);
    client.download(whole->data(), source.array, all);
  }
  std::memcpy(destination, whole->data() + offset, bytes);
}

DeviceArray Core::slice(const XlaBuffer& source, int64_t first, int64_t count) {
  hlo::Builder builder;
  const hlo::Array all = builder.parameter({source.dtype, {source.count}});
  const hlo::Array start = builder.parameter({DType::Int64, {1}});
  const hlo::Array part = narrow(all, 0, convert(reshape(start, {}), hlo::index_dtype(source.count)), count);
  const Program program = programs.get(builder.finish({all, start}, {}, {part}), 2);
  const DeviceArray position = client.upload(index, &first, DType::Int64, 1);
  return launch(program, {source.array.get(), position.get()}, 1, /*checks=*/false)[0];
}

std::vector<DeviceArray> Core::launch(const Program& program, std::vector<pjrt::Buffer*> inputs,
                                      std::size_t output_count, bool checks) {
  const std::lock_guard lock(mutex_);
  retire_finished();
  if (checks) inputs.push_back(fault_.get());
  auto [outputs, done] = client.launch(index, program, inputs, output_count + checks);
  running_.push_back(std::move(done));
  if (checks) {
    fault_ = std::move(outputs.back());
    outputs.pop_back();
  }
  return std::move(outputs);
}

void Core::retire_finished() {
  while (!running_.empty() && (running_.size() >= kMostRunning || client.is_ready(running_.front()))) {
    try {
      client.await(running_.front());
    } catch (const Error& error) {
      if (!failure_) failure_ = error;
    }
    running_.pop_front();
  }
}

std::deque<Event> Core::running() {
  const std::lock_guard lock(mutex_);
  return running_;
}

void Core::wait() {
  refuse_if_forked();
  for (const Event& event : running()) client.wait_interruptibly(event);

  std::unique_lock lock(mutex_);
  retire_finished();
  const std::optional<Error> failure = std::exchange(failure_, std::nullopt);
  const DeviceArray report = std::exchange(fault_, no_fault_);
  lock.unlock();
  if (failure) throw Error(*failure);
  if (report == no_fault_) return;
  Fault fault{};
  client.download(fault.data(), report, sizeof fault);
  if (fault[0] != 0) ir::raise_fault(fault[0], fault[1]);
}

void Core::drain() noexcept {
  if (is_forked()) return;
  for (const Event& event : running()) client.wait_quietly(event);
}

}  // namespace treadle::xla
