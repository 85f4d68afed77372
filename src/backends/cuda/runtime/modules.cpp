#include "backends/cuda/runtime/modules.hpp"

#include "backends/cuda/runtime/nvrtc.hpp"

namespace treadle::cuda {
namespace {

constexpr std::size_t kMostModules = 4096;

std::shared_ptr<const Module> load_image(const std::string& image, const KernelSource& source) {
  auto loaded = std::make_shared<Module>();
  loaded->text = source.text;
  check(driver().cuModuleLoadData(&loaded->module, image.data()), "load a kernel");
  check(driver().cuModuleGetFunction(&loaded->function, loaded->module, source.name.c_str()), "find a kernel");
  return loaded;
}

}  // namespace

std::vector<std::shared_ptr<const Module>> ModuleCache::load(std::span<const KernelSource> sources) {
  std::vector<std::shared_ptr<const Module>> found(sources.size());
  std::vector<std::string_view> missing;
  std::unordered_map<std::string_view, std::size_t> place_in_missing;

  std::unique_lock lock(mutex_);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const std::string& text = sources[i].text;
    if (const auto known = modules_.find(text); known != modules_.end()) {
      found[i] = known->second;
    } else if (place_in_missing.emplace(text, missing.size()).second) {
      missing.emplace_back(text);
    }
  }
  if (missing.empty()) return found;

  lock.unlock();
  const std::vector<std::string> images = compile_kernels(missing, architecture_);
  lock.lock();

  if (modules_.size() >= kMostModules) unload_unused();
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (found[i]) continue;
    auto known = modules_.find(sources[i].text);
    if (known == modules_.end()) {
      const std::shared_ptr<const Module> loaded = load_image(images[place_in_missing[sources[i].text]], sources[i]);
      known = modules_.emplace(loaded->text, loaded).first;
    }
    found[i] = known->second;
  }
  return found;
}

void ModuleCache::unload_unused() {
  finish_work();
  std::erase_if(modules_, [](const auto& entry) {
    if (entry.second.use_count() > 1) return false;
    driver().cuModuleUnload(entry.second->module);
    return true;
  });
}

}  // namespace treadle::cuda
