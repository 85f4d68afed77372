#include "backends/xla/pjrt/client.hpp"

#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <fstream>
#include <future>

#include "core/base.hpp"
#include "core/environment.hpp"
#include "core/fail.hpp"
#include "core/interrupt.hpp"

namespace treadle::xla {
namespace {

constexpr int kMostCpuDevices = 256;

pjrt::Element element_of(DType dtype) {
  using enum pjrt::Element;
  constexpr pjrt::Element kElements[kNativeDTypeCount] = {Bool,    UInt8,    Int8,    Int16,   Int32,     Int64,
                                                          Float16, BFloat16, Float32, Float64, Complex64, Complex128};
  return kElements[static_cast<int>(dtype)];
}

int cpu_device_count() {
  const std::string text = environment("CPU_NUM_DEVICES");
  if (text.empty()) return 1;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > kMostCpuDevices)
    fail("CPU_NUM_DEVICES is '{}', but must be a number from 1 to {}", text, kMostCpuDevices);
  return count;
}

std::vector<pjrt::Option> options_for(std::string_view kind) {
  if (kind == "CPU") return {{.name = to_abi("cpu_device_count"), .value = cpu_device_count()}};
  // Otherwise it takes most of the GPU's memory at once, which Treadle's own CUDA back end may need.
  if (kind == "CUDA") return {{.name = to_abi("preallocate"), .type = pjrt::Option::kFlag, .value = 0}};
  return {};
}

/// XLA's code for a CPU uses every instruction that the host has.
std::string host_features() {
  std::ifstream processors("/proc/cpuinfo");
  std::string line;
  while (std::getline(processors, line)) {
    if (line.starts_with("flags") || line.starts_with("Features")) break;
  }
  return line;
}

std::string on_one_line(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return text;
}

}  // namespace

template <class Destroy, class Object>
std::shared_ptr<Object> Client::own(Object* object) const {
  return {object, [this](Object* owned) { plugin_.release(Destroy{{}, owned}); }};
}

Client::Client(const PluginChoice& choice) : plugin_(choice.path, choice.remedy) {
  const std::vector<pjrt::Option> options = options_for(choice.kind);
  client_ = plugin_.call(pjrt::CreateClient{.options = options.data(), .option_count = options.size()}, "start").client;
  const auto local = plugin_.call(pjrt::LocalDevices{.client = client_}, "list its devices");
  devices_.assign(local.devices, local.devices + local.count);
  if (devices_.empty()) fail("the PJRT plugin {} found no device", choice.path);
  platform_ = to_string(plugin_.call(pjrt::PlatformName{.client = client_}, "name its platform").name);
  const pjrt::Text version = plugin_.call(pjrt::PlatformVersion{.client = client_}, "report its version").version;
  description_ = fmt::format("PJRT {} ({}), {}", plugin_.api_version(), on_one_line(to_string(version)), choice.path);

  struct stat file{};
  stat(choice.path.c_str(), &file);
  identity_ = fmt::format("{}\n{} {}\n{}\n{}\n{}\n{}\n{}\n", description_, file.st_size, file.st_mtime, device_name(0),
                          environment("XLA_FLAGS"), environment("LIBTPU_INIT_ARGS"), compile_options(platform_, 0),
                          platform_ == "cpu" ? host_features() : "");
}

std::string Client::device_name(int device) const {
  if (platform_ == "cpu") return "XLA CPU";
  pjrt::Description* description =
      plugin_.call(pjrt::DescribeDevice{.device = devices_[device]}, "describe a device").description;
  std::string kind = to_string(plugin_.call(pjrt::DeviceKind{.description = description}, "name a device").kind);
  if (platform_ == "tpu") return kind == "TPU v5 lite" ? "TPU v5e" : (kind == "TPU v6 lite" ? "TPU v6e" : kind);
  return fmt::format("XLA {} {}", in_capitals(platform_), kind);
}

Client::Memory Client::memory(int device) const {
  if (struct sysinfo host{}; platform_ == "cpu" && sysinfo(&host) == 0) {
    return {static_cast<std::int64_t>(host.totalram * host.mem_unit),
            static_cast<std::int64_t>(host.freeram * host.mem_unit)};
  }
  try {
    const auto use = plugin_.call(pjrt::MeasureMemory{.device = devices_[device]}, "measure its memory");
    return use.limit.is_known ? Memory{use.limit.value, use.limit.value - use.in_use} : Memory{};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented) throw;
    return {};
  }
}

Program Client::compile(std::string_view stablehlo, std::size_t input_count) const {
  const pjrt::Source source{.code = to_abi(stablehlo)};
  const std::string options = compile_options(platform_, input_count);
  // A version of StableHLO that has dropped an op would refuse it here, so the error names the plugin.
  const std::string purpose = fmt::format("compile a batch with {}", description_);
  return own<pjrt::DestroyLoaded>(
      plugin_.call(pjrt::Compile{.client = client_, .source = &source, .options = to_abi(options)}, purpose).loaded);
}

std::string Client::serialize(const Program& program) const {
  const auto executable = own<pjrt::DestroyExecutable>(
      plugin_.call(pjrt::GetExecutable{.loaded = program.get()}, "store a program").executable);
  const auto stored = plugin_.call(pjrt::Serialize{.executable = executable.get()}, "store a program");
  const std::unique_ptr<pjrt::Serialized, void (*)(pjrt::Serialized*)> owner(stored.owner, stored.release);
  return to_string(stored.bytes);
}

Program Client::deserialize(std::string_view bytes) const {
  return own<pjrt::DestroyLoaded>(
      plugin_.call(pjrt::Deserialize{.client = client_, .bytes = to_abi(bytes)}, "load a program").loaded);
}

DeviceArray Client::upload(int device, const void* source, DType dtype, std::int64_t count) const {
  const pjrt::Upload request{.client = client_,
                             .data = source,
                             .element = element_of(dtype),
                             .sizes = &count,
                             .rank = 1,
                             .device = devices_[device]};
  const pjrt::Upload upload = plugin_.call(request, "copy a tensor to the device");
  DeviceArray array = own<pjrt::DestroyBuffer>(upload.buffer);
  if (upload.done) plugin_.release(pjrt::DestroyEvent{.event = upload.done});
  return array;
}

void Client::download(void* destination, const DeviceArray& source, std::size_t bytes) const {
  // With no layout given, a TPU would send its own tiles.
  constexpr std::int64_t kOnlyDimension = 0;
  const pjrt::Layout dense{.minor_to_major = &kOnlyDimension, .rank = 1};
  const pjrt::Download request{.buffer = source.get(), .layout = &dense, .destination = destination, .bytes = bytes};
  await(own<pjrt::DestroyEvent>(plugin_.call(request, "copy a tensor from the device").done));
}

Client::Launch Client::launch(int device, const Program& program, std::span<pjrt::Buffer* const> inputs,
                              std::size_t output_count) const {
  std::vector<pjrt::Buffer*> outputs(output_count);
  pjrt::Buffer* const* input_list = inputs.data();
  pjrt::Buffer** output_list = outputs.data();
  pjrt::Event* done = nullptr;
  Padded options(pjrt::Header{});
  const pjrt::Execute request{.loaded = program.get(),
                              .options = &options.fields,
                              .inputs = &input_list,
                              .input_count = inputs.size(),
                              .outputs = &output_list,
                              .done = &done,
                              .device = devices_[device]};
  plugin_.call(request, "run a batch");
  Launch launch{{}, own<pjrt::DestroyEvent>(done)};
  for (pjrt::Buffer* output : outputs) launch.outputs.push_back(own<pjrt::DestroyBuffer>(output));
  return launch;
}

bool Client::is_ready(const Event& event) const {
  return plugin_.call(pjrt::PollEvent{.event = event.get()}, "look at its work").is_ready;
}

void Client::await(const Event& event) const {
  plugin_.call(pjrt::AwaitEvent{.event = event.get()}, "finish its work");
}

void Client::wait_interruptibly(const Event& event) const {
  if (is_ready(event)) return;
  struct Watch {
    const Plugin& plugin;
    std::promise<void> ready;
    /// The plugin orders the handover to its thread too, but ThreadSanitizer cannot see into the plugin.
    std::atomic<bool> is_handed_over = false;
  };
  const auto when_ready = [](pjrt::Error* error, void* context) {
    const std::unique_ptr<Watch> watch(static_cast<Watch*>(context));
    watch->is_handed_over.wait(false);
    if (error) watch->plugin.discard(error);
    watch->ready.set_value();
  };
  auto* watch = new Watch{plugin_, {}};
  const std::future<void> ready = watch->ready.get_future();
  watch->is_handed_over = true;
  plugin_.call(pjrt::WatchEvent{.event = event.get(), .when_ready = when_ready, .context = watch}, "watch its work");
  while (ready.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) check_interrupt();
}

}  // namespace treadle::xla
