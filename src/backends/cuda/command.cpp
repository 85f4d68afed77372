#include "backends/cuda/command.hpp"

#include "core/diagnostics.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {

KernelSource KernelCode::source() const {
  std::string list;
  for (const Parameter& parameter : parameters)
    list += fmt::format("{}\n    {} const {}", list.empty() ? "" : ",", parameter.type, parameter.name);
  // Asking for one block at a time keeps the assembler from spilling registers to make room for more.
  return {name, fmt::format("{}extern \"C\" __global__ void __launch_bounds__({}, 1) {}({}) {{\n{}{}}}\n", definitions,
                            most_threads, name, list, prologue, body)};
}

void Command::bind(std::byte* const* addresses, const Word* arguments) {
  for (std::size_t i = 0; i < bindings.size(); ++i) words[i] = bindings[i].resolve(addresses, arguments);
}

CUDA_KERNEL_NODE_PARAMS Command::launch_parameters(std::vector<void*>& parameters) {
  // The driver reads as many bytes as each parameter has, so a narrow one is the low end of its word.
  static_assert(std::endian::native == std::endian::little);
  // Not refused sooner, since nearly any such kernel is for a tensor that there is no memory for.
  if (blocks > INT32_MAX) fail("a CUDA kernel cannot have {} blocks of threads", blocks);
  parameters.clear();
  for (const std::uint32_t start : parameter_starts) parameters.push_back(&words[start]);
  CUDA_KERNEL_NODE_PARAMS launch{};
  launch.func = module->function;
  launch.gridDimX = static_cast<unsigned>(blocks);
  launch.blockDimX = threads;
  launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1;
  launch.kernelParams = parameters.data();
  return launch;
}

void Command::issue(CUstream stream) {
  if (stream == kStream) ++counters().launches;
  if (call) return call(words.data(), stream);
  std::vector<void*> parameters;
  parameters.reserve(parameter_starts.size());
  const CUDA_KERNEL_NODE_PARAMS launch = launch_parameters(parameters);
  check(driver().cuLaunchKernel(launch.func, launch.gridDimX, 1, 1, threads, 1, 1, 0, stream, launch.kernelParams,
                                nullptr),
        "launch a kernel");
}

}  // namespace treadle::cuda
