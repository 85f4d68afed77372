#include "core/blocking.hpp"
#include "engine/doubts.hpp"
#include "engine/engine.hpp"
#include "engine/profiling.hpp"

namespace treadle::engine {

using profiler::Event;

Ref<Buffer> upload(Device device, const void* source, DType dtype, int64_t count) {
  constexpr int64_t kLongCopy = 1 << 20;
  const auto bytes = count * static_cast<int64_t>(itemsize(dtype));
  const bool is_timed = is_profiling() && !device.is_cpu() && device.type != DeviceType::Meta;
  Backend& target = backend(device);
  if (!is_timed && (device.is_cpu() || bytes < kLongCopy)) return target.upload(source, dtype, count);

  const Blocking blocking;
  // A long copy may queue behind kernels, and may go on after the call. Neither must be lost or added to its time.
  const bool waits = is_timed && (bytes >= kLongCopy || !has_addresses(device.type));
  if (waits) target.synchronize();
  const int64_t start = clock_now();
  Ref<Buffer> buffer = target.upload(source, dtype, count);
  if (waits) target.synchronize();
  if (is_timed) note_event(Event::Kind::Transfer, "to the device", device, start, bytes);
  return buffer;
}

void download(Device device, void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) {
  const Blocking blocking;
  Backend& origin = backend(device);
  const bool is_timed = is_profiling();
  if (is_timed) origin.synchronize();
  const int64_t start = is_timed ? clock_now() : 0;
  wait_for(device, [&] { origin.download(destination, source, offset, bytes); });
  if (is_timed) note_event(Event::Kind::Transfer, "to the host", device, start, static_cast<int64_t>(bytes));
}

}  // namespace treadle::engine
