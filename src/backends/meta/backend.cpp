#include "engine/backend.hpp"

#include <limits>

#include "core/fail.hpp"

// The device that holds no data. Ops on it make their checks and work out their results' shapes, and nothing runs.

namespace treadle::engine {
namespace {

class NoWork final : public Executable {
 public:
  void run(std::span<Ref<Buffer>* const> buffers, std::span<const ir::Word> /*arguments*/) override {
    for (Ref<Buffer>* buffer : buffers) {
      if (buffer && !*buffer) *buffer = make_ref<Buffer>(nullptr);
    }
  }
};

class MetaBackend final : public Backend, public Platform {
 public:
  std::unique_ptr<Executable> compile(const compiler::Plan& /*plan*/, ir::Graph /*graph*/) override {
    return std::make_unique<NoWork>();
  }
  bool supports(ir::Prim /*prim*/, std::span<const engine::Source> /*operands*/,
                const ir::Attributes& /*attributes*/) const override {
    return true;
  }
  FlushLimits limits() const override {
    constexpr int64_t kNever = std::numeric_limits<int64_t>::max() / 4;
    return {kNever, kNever, kNever};
  }

  Ref<Buffer> upload(const void* /*source*/, DType /*dtype*/, int64_t /*count*/) override {
    return make_ref<Buffer>(nullptr);
  }
  void download(void* /*destination*/, const Buffer& /*source*/, std::size_t /*offset*/,
                std::size_t /*bytes*/) override {
    fail(ErrorKind::NotImplemented, "a tensor on the meta device has no values to read");
  }
  void synchronize() override {}

  DeviceInfo info() override { return {.name = "no data", .libraries = {}}; }
  MemoryUse memory_use() override { return {}; }
  void reset_peak_memory() override {}
  void empty_cache() override {}

  int device_count() override { return 1; }
  std::string why_unavailable() override { return {}; }
  Backend& backend(int /*index*/) override { return *this; }
};

}  // namespace

Platform& meta_platform() {
  static auto* const platform = new MetaBackend;
  return *platform;
}

}  // namespace treadle::engine
