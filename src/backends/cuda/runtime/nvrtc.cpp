#include "backends/cuda/runtime/nvrtc.hpp"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>

#include "backends/cuda/runtime/library.hpp"
#include "core/diagnostics.hpp"
#include "core/disk_cache.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

constexpr std::string_view kPrelude =
#include "prelude.inc"
    ;

struct Nvrtc {
  Nvrtc() {
    nvrtcVersion(&major, &minor);
    // NVRTC looks for this only on the loader's path, which NVIDIA's Python packages are not on.
    library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }

  int major = 0;
  int minor = 0;
  Library library{"NVRTC", "nvrtc", CUDA_VERSION / 1000,
                  "install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc`"};

  TREADLE_IMPORT(nvrtcVersion);
  TREADLE_IMPORT(nvrtcGetErrorString);
  TREADLE_IMPORT(nvrtcCreateProgram);
  TREADLE_IMPORT(nvrtcDestroyProgram);
  TREADLE_IMPORT(nvrtcCompileProgram);
  TREADLE_IMPORT(nvrtcGetProgramLogSize);
  TREADLE_IMPORT(nvrtcGetProgramLog);
  TREADLE_IMPORT(nvrtcGetCUBINSize);
  TREADLE_IMPORT(nvrtcGetCUBIN);
};

constinit DiskCache kernels_on_disk("cuda");

const Nvrtc& nvrtc() { return loaded<Nvrtc>(); }

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

std::string compile(const std::string& text, std::span<const char* const> options) {
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(Nvrtc::nvrtcDestroyProgram)> owner(&program,
                                                                                  nvrtc().nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  const nvrtcResult result = nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS) {
    fail("NVRTC {} could not compile a kernel ({}):\n{}", nvrtc_version(), nvrtc().nvrtcGetErrorString(result),
         fetch(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog).c_str());
  }
  ++counters().compiles;
  return fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN);
}

/// Calls `work(i)` for each i below `count`, on up to a thread for each core.
template <class Work>
void in_parallel(std::size_t count, const Work& work) {
  std::atomic<std::size_t> next{0};
  const auto drain = [&] {
    for (std::size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  const std::size_t threads = std::min<std::size_t>(count, std::thread::hardware_concurrency());
  // With both policies, a helper for which there is no thread runs in `get`.
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async | std::launch::deferred, drain));
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

std::string nvrtc_version() { return fmt::format("{}.{}", nvrtc().major, nvrtc().minor); }

std::vector<std::string> compile_kernels(std::span<const std::string_view> sources, int architecture) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // Contraction would let the place of a flush change the last bit of a result.
  const char* const options[] = {target.c_str(), "--fmad=false", "--std=c++17", "--minimal", "--no-cache"};
  std::string settings = "NVRTC " + nvrtc_version();
  for (const char* option : options) settings += fmt::format(" {}", option);

  std::vector<std::string> images(sources.size());
  in_parallel(sources.size(), [&](std::size_t i) {
    const std::string text = fmt::format("// {}\n{}\n{}", settings, kPrelude, sources[i]);
    if (std::optional<std::string> cached = kernels_on_disk.read(text)) {
      images[i] = std::move(*cached);
    } else {
      images[i] = compile(text, options);
      kernels_on_disk.write(text, images[i]);
    }
  });
  return images;
}

}  // namespace treadle::cuda
