#include <dlfcn.h>

#include <array>
#include <mutex>

#include "core/environment.hpp"
#include "core/fail.hpp"
#include "engine/engine.hpp"

namespace treadle {
namespace engine {
namespace {

class MissingPlatform final : public Platform {
 public:
  explicit MissingPlatform(std::string reason) : reason_(std::move(reason)) {}
  int device_count() override { return 0; }
  std::string why_unavailable() override { return reason_; }
  Backend& backend(int /*index*/) override { fail("{}", reason_); }

 private:
  std::string reason_;
};

Platform* load_platform(DeviceType type) {
  void* library = dlopen(own_library(to_string(type)).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "treadle_platform") : nullptr;
  if (entry) return reinterpret_cast<Platform* (*)()>(entry)();
  return new MissingPlatform(
      fmt::format("this build of Treadle has no {} back end; build it where the toolkit is installed ({})",
                  to_string(type), dlerror()));
}

thread_local constinit std::array<std::int16_t, kDeviceTypeCount> current_indices{};
thread_local constinit Device default_for_thread;

constinit std::atomic<Precision> current_precision{Precision{}};

}  // namespace

Platform& platform(DeviceType type) {
  if (type == DeviceType::Cpu) return cpu_platform();
  if (type == DeviceType::Meta) return meta_platform();
  static std::array<std::once_flag, kDeviceTypeCount> loaded;
  static std::array<Platform*, kDeviceTypeCount> platforms;
  const auto index = static_cast<std::size_t>(type);
  std::call_once(loaded[index], [&] { platforms[index] = load_platform(type); });
  return *platforms[index];
}

Device resolve(Device device) {
  if (device.is_cpu() || device.type == DeviceType::Meta) return device.type;
  const int count = device_count(device.type);
  if (count == 0) fail("{} is not available: {}", device, why_unavailable(device.type));
  if (device.index >= count)
    fail("there is no {}: the number of {} devices is {}", device, to_string(device.type), count);
  return device.index < 0 ? current_device(device.type) : device;
}

void set_devices(Device default_device, Device current) {
  default_for_thread = default_device;
  current_indices[static_cast<int>(current.type)] = current.index;
}

Backend& backend(Device resolved) { return platform(resolved.type).backend(resolved.index); }

}  // namespace engine

int device_count(DeviceType type) { return engine::platform(type).device_count(); }

std::string why_unavailable(DeviceType type) {
  return device_count(type) > 0 ? "" : engine::platform(type).why_unavailable();
}

std::vector<Device> devices() {
  std::vector<Device> all{kCpu};
  for (const DeviceType type : {DeviceType::Cuda, DeviceType::Xla}) {
    for (int index = 0; index < device_count(type); ++index) all.emplace_back(type, index);
  }
  return all;
}

Device best_device() {
  const std::vector<Device> all = devices();
  return all[all.size() > 1 ? 1 : 0];
}

Device current_device(DeviceType type) {
  const bool has_index = type != DeviceType::Cpu && type != DeviceType::Meta;
  return {type, has_index ? engine::current_indices[static_cast<int>(type)] : -1};
}

void set_current_device(Device device) {
  engine::current_indices[static_cast<int>(device.type)] = engine::resolve(device).index;
}

Device default_device() { return engine::default_for_thread; }

void set_default_device(Device device) {
  engine::resolve(device);
  engine::default_for_thread = device;
}

DeviceInfo device_info(Device device) { return engine::backend(engine::resolve(device)).info(); }

namespace {
engine::Backend& flushed_backend(Device device) {
  device = engine::resolve(device);
  engine::flush(device, engine::FlushCause::MemoryQuery);
  return engine::backend(device);
}
}  // namespace

MemoryUse memory_use(Device device) { return flushed_backend(device).memory_use(); }
void reset_peak_memory(Device device) { flushed_backend(device).reset_peak_memory(); }
void empty_cache(Device device) { flushed_backend(device).empty_cache(); }

Precision precision() { return engine::current_precision.load(std::memory_order_relaxed); }
void set_precision(Precision precision) { engine::current_precision = precision; }

}  // namespace treadle
