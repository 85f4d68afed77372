#include "backends/cpu/openblas.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "backends/cpu/lapack.hpp"
#include "core/environment.hpp"
#include "core/fail.hpp"
#include "core/packages.hpp"

namespace treadle::cpu {
namespace {

/// The libraries to try, the best first.
std::vector<std::string> candidates() {
  if (const std::string chosen = environment("TREADLE_OPENBLAS"); !chosen.empty()) return {chosen};
  std::vector<std::string> paths = package_folders();
  for (std::string& path : paths) path += "/scipy_openblas32/lib/libscipy_openblas.so";
  paths.emplace_back("libopenblas.so.0");
  return paths;
}

/// The first candidate that loads, or null.
void* open_library() {
  // Idle threads of OpenBLAS spin for 100 ms, on the cores that the next op needs. This makes it 2^20 cycles. The
  // variable is read once, on loading.
  constexpr const char* kSpin = "OPENBLAS_THREAD_TIMEOUT";
  const bool is_ours = std::getenv(kSpin) == nullptr;
  if (is_ours) setenv(kSpin, "20", /*overwrite=*/0);
  void* handle = nullptr;
  for (const std::string& path : candidates()) {
    handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle != nullptr) break;
  }
  if (is_ours) unsetenv(kSpin);
  return handle;
}

/// Shared while OpenBLAS runs on the caller's thread alone, and exclusive while it uses threads of its own.
std::shared_mutex thread_setting;

class Library {
 public:
  Library() {
    // OpenBLAS stops its threads before a fork, which would cut a call short. Handlers run last to first, so the two
    // here enclose the one that it registers. The lock is not held any longer, as other handlers wait for running work.
    static bool is_held = false;
    pthread_atfork([] { std::exchange(is_held, false) ? thread_setting.unlock() : void(); }, nullptr,
                   [] { std::construct_at(&thread_setting); });
    handle_ = open_library();
    if (handle_ == nullptr) {
      const char* reason = dlerror();
      fail(
          "needs OpenBLAS, which could not be loaded ({}). Install it with `pip install scipy-openblas32` or `apt-get "
          "install libopenblas-openmp-dev`, or name its file in TREADLE_OPENBLAS",
          reason != nullptr ? reason : "no reason given");
    }
    pthread_atfork(
        [] {
          thread_setting.lock();
          is_held = true;
        },
        nullptr, nullptr);

    if (dlsym(handle_, "scipy_openblas_get_config") != nullptr) prefix_ = "scipy_";
    constexpr int kOpenMpBuild = 2;
    follows_openmp = function<int()>("openblas_get_parallel")() == kOpenMpBuild;
    set_threads = function<void(int)>("openblas_set_num_threads");
    if (!follows_openmp) set_threads(1);
  }

  template <class Signature>
  Signature* function(std::string_view name) const {
    const std::string symbol = prefix_ + std::string(name);
    void* address = dlsym(handle_, symbol.c_str());
    if (address == nullptr) fail("the library that was loaded as OpenBLAS has no `{}`", symbol);
    return reinterpret_cast<Signature*>(address);
  }

  /// Such a build runs on OpenMP's threads, and asks OpenMP how many the calling thread may use.
  bool follows_openmp = false;
  void (*set_threads)(int) = nullptr;

 private:
  void* handle_ = nullptr;
  std::string prefix_;
};

const Library& library() {
  static const Library* const instance = new Library;
  return *instance;
}

char letter_of(DType dtype) {
  if (is_complex(dtype)) return dtype == DType::Complex64 ? 'c' : 'z';
  return dtype == DType::Float32 ? 's' : 'd';
}

}  // namespace

void load_openblas() { library(); }

std::string openblas_version() {
  try {
    std::string name;
    std::string version;
    std::istringstream(library().function<const char*()>("openblas_get_config")()) >> name >> version;
    return fmt::format("{} {} ({})", name, version, library().function<const char*()>("openblas_get_corename")());
  } catch (const Error&) {
    return "no OpenBLAS";
  }
}

FortranRoutine::FortranRoutine(DType dtype, std::string_view name)
    : address_(library().function<void>(fmt::format("{}{}_", letter_of(dtype), name))) {}

BlasThreads::BlasThreads(int count) : count_(count), team_size_(omp_get_max_threads()) {
  if (library().follows_openmp) {
    omp_set_num_threads(count);
  } else if (count == 1) {
    thread_setting.lock_shared();
  } else {
    // OpenMP's idle threads would spin on the cores for milliseconds. The next parallel loop starts new ones.
    omp_pause_resource(omp_pause_soft, omp_get_initial_device());
    thread_setting.lock();
    library().set_threads(count);
  }
}

BlasThreads::~BlasThreads() {
  if (library().follows_openmp) {
    omp_set_num_threads(team_size_);
  } else if (count_ == 1) {
    thread_setting.unlock_shared();
  } else {
    library().set_threads(1);
    thread_setting.unlock();
  }
}

}  // namespace treadle::cpu
