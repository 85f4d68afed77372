#include "backends/cuda/runtime/library.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <climits>
#include <vector>

#include "core/environment.hpp"
#include "core/fail.hpp"
#include "core/packages.hpp"

namespace treadle::cuda {
namespace {

std::vector<std::string> fallback_folders() {
  std::vector<std::string> folders;
  for (const char* variable : {"CUDNN_PATH", "CUDA_HOME", "CUDA_PATH"}) {
    const std::string root = environment(variable);
    if (root.empty()) continue;
    folders.push_back(fmt::format("{}/lib64", root));
    folders.push_back(fmt::format("{}/lib", root));
  }
  for (const std::string& packages : package_folders()) {
    folders.push_back(fmt::format("{}/nvidia/cu{}/lib", packages, CUDA_VERSION / 1000));
    folders.push_back(fmt::format("{}/nvidia/cudnn/lib", packages));
    folders.push_back(fmt::format("{}/nvidia/nccl/lib", packages));
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

Library::Library(std::string_view title, std::string_view stem, int major, std::string_view remedy)
    : file_(fmt::format("lib{}.so.{}", stem, major)), handle_(dlopen(file_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_) return;
  const std::string reason = dlerror();
  for (const std::string& folder : fallback_folders()) {
    handle_ = dlopen(fmt::format("{}/{}", folder, file_).c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle_) return;
  }
  fail("{} could not be loaded ({}); {}", title, reason, remedy);
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (!address) fail("{} is too old for CUDA {}: it lacks {}", file_, CUDA_VERSION / 1000, symbol);
  return address;
}

void Library::load_neighbour(std::string_view file) const {
  char folder[PATH_MAX] = {};
  if (dlinfo(handle_, RTLD_DI_ORIGIN, folder) != 0) return;
  dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_LAZY | RTLD_LOCAL);
}

}  // namespace treadle::cuda
