// What the engine sees of the XLA back end.

#include "backends/xla/executable.hpp"
#include "backends/xla/fallback.hpp"
#include "backends/xla/shape_watch.hpp"
#include "backends/xla/stablehlo/primitives.hpp"
#include "core/exit.hpp"
#include "core/fail.hpp"

namespace treadle::xla {
namespace {

class XlaBackend final : public engine::Backend {
 public:
  XlaBackend(const Client& client, Programs& programs, int index) : core_(client, programs, index) {}

  std::unique_ptr<engine::Executable> compile(const compiler::Plan& plan, ir::Graph graph) override {
    refuse_if_forked();
    if (needs_host(core_, graph)) return share_with_host(*this, core_, graph);
    watch_shapes(graph);
    return make_executable(core_, plan, graph);
  }

  std::unique_ptr<engine::LoopExecutable> compile_loop(const compiler::Plan& plan, ir::Graph graph,
                                                       engine::Loop loop) override {
    refuse_if_forked();
    if (needs_host(core_, graph)) return Backend::compile_loop(plan, std::move(graph), std::move(loop));
    watch_shapes(graph);
    return make_loop(core_, plan, graph, loop);
  }

  bool supports(ir::Prim prim, std::span<const engine::Source> operands,
                const ir::Attributes& /*attributes*/) const override {
    if (ir::is_composite(prim)) return false;
    const DType dtype = operands[0].dtype;
    if (ir::family_of(prim) == ir::Family::Fourier) return !core_.lacks(complex_dtype(dtype));
    if (ir::is_factorisation(prim)) return !core_.lacks(dtype) && hlo::can_factorise(prim, *operands[0].shape);
    // A TPU imitates int64 with pairs of int32, but not in products of matrices.
    return !(prim == ir::Prim::Matmul && dtype == DType::Int64 && core_.has_tpu_limits);
  }

  /// Each cut makes another program to compile, and hides work from XLA, so cuts are as rare as memory allows.
  engine::FlushLimits limits() const override {
    constexpr int64_t kAssumedMemory = int64_t{8} << 30;
    const int64_t work = core_.client.platform() == "cpu" ? 2'000'000'000 : 200'000'000'000;
    return {.urgent_work = work,
            .pending_work = work,
            .pending_bytes = (core_.total_memory > 0 ? core_.total_memory : kAssumedMemory) / 2};
  }

  bool has_room(int64_t bytes) override {
    return core_.total_memory == 0 || bytes <= core_.total_memory - core_.memory_use().allocated;
  }

  ir::Word settings() const override { return precision().tf32_matmul; }

  Ref<Buffer> upload(const void* source, DType dtype, int64_t count) override {
    return core_.upload(source, dtype, count);
  }

  void download(void* destination, const Buffer& source, std::size_t offset, std::size_t bytes) override {
    core_.wait();
    core_.download(destination, XlaBuffer::of(source), offset, bytes);
  }

  void synchronize() override { core_.wait(); }

  DeviceInfo info() override {
    const auto [total, free] = core_.client.memory(core_.index);
    return {.name = core_.client.device_name(core_.index),
            .libraries = core_.client.description(),
            .total_memory = total,
            .free_memory = free,
            .processors = 1};
  }

  MemoryUse memory_use() override { return core_.memory_use(); }
  void reset_peak_memory() override { core_.reset_peak_memory(); }
  /// PJRT has no way to ask for that.
  void empty_cache() override {}

  void drain() { core_.drain(); }

 private:
  Core core_;
};

class XlaPlatform final : public engine::Platform {
 public:
  static XlaPlatform& instance() {
    static auto* const platform = new XlaPlatform;
    return *platform;
  }

  int device_count() override { return is_forked() ? 0 : static_cast<int>(backends_.size()); }
  std::string why_unavailable() override { return backends_.empty() ? reason_ : std::string(kForkedReason); }

  engine::Backend& backend(int index) override { return *backends_.at(index); }

 private:
  XlaPlatform() {
    const char* const op = std::exchange(current_op(), nullptr);  // the reason outlives this op
    try {
      start();
    } catch (const Error& error) {
      backends_.clear();
      reason_ = error.what();
    }
    current_op() = op;
  }

  void start() {
    const Client& client = client_.emplace(choose_plugin());
    Programs& programs = programs_.emplace(client);
    for (int index = 0; index < client.device_count(); ++index)
      backends_.push_back(std::make_unique<XlaBackend>(client, programs, index));
    drain_before_exit([] {
      for (const auto& backend : instance().backends_) backend->drain();
    });
  }

  std::string reason_;
  std::optional<Client> client_;
  std::optional<Programs> programs_;
  std::vector<std::unique_ptr<XlaBackend>> backends_;
};

}  // namespace
}  // namespace treadle::xla

extern "C" treadle::engine::Platform* treadle_platform() { return &treadle::xla::XlaPlatform::instance(); }
