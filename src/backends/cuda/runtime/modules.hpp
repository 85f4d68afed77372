#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cuda/runtime/driver.hpp"

namespace treadle::cuda {

struct KernelSource {
  std::string name;
  std::string text;
};

/// A kernel that is loaded on a device.
struct Module {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  std::string text;
};

/// The loaded kernels of one device, by their source. The device's context must be current.
class ModuleCache {
 public:
  explicit ModuleCache(int architecture) : architecture_(architecture) {}

  /// A module for each source, which stays loaded while it is held.
  std::vector<std::shared_ptr<const Module>> load(std::span<const KernelSource> sources);

 private:
  void unload_unused();

  int architecture_;
  std::mutex mutex_;
  /// The keys are the modules' own texts.
  std::unordered_map<std::string_view, std::shared_ptr<const Module>> modules_;
};

}  // namespace treadle::cuda
