#include "backends/xla/pjrt/discovery.hpp"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "core/environment.hpp"
#include "core/fail.hpp"
#include "core/packages.hpp"

namespace treadle::xla {
namespace {

struct KnownPlugin {
  std::string_view kind;
  /// Below a folder of Python packages.
  std::string_view file;
  std::string_view package;
};

constexpr KnownPlugin kKnownPlugins[] = {
    {"TPU", "libtpu/libtpu.so", "libtpu"},
    {"CUDA", "jax_plugins/xla_cuda13/xla_cuda_plugin.so", "'jax[cuda13]'"},
    {"CUDA", "jax_plugins/xla_cuda12/xla_cuda_plugin.so", "'jax[cuda12]'"},
    {"CPU", "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", "xla-cpu-pjrt"},
};

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// Whether the PCI bus has an accelerator of Google's. Its disks, network cards and bridges are of other classes.
bool has_tpu_chips() {
  glob_t devices{};
  bool found = false;
  if (glob("/sys/bus/pci/devices/*", GLOB_NOSORT, nullptr, &devices) != 0) return false;
  for (std::size_t i = 0; i < devices.gl_pathc && !found; ++i) {
    const std::string device = devices.gl_pathv[i];
    if (first_word(device + "/vendor") != "0x1ae0") continue;
    constexpr std::string_view kChips[] = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"};
    found = std::ranges::count(kChips, first_word(device + "/device")) > 0 ||
            first_word(device + "/class").starts_with("0x12");
  }
  globfree(&devices);
  return found;
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// Judged by the file's name, and by that of the file that it links to.
std::string kind_of_file(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> target(realpath(path.c_str(), nullptr), std::free);
  for (const KnownPlugin& known : kKnownPlugins) {
    const std::string_view name = file_name(known.file);
    const std::string_view stem = name.substr(0, name.rfind('.'));
    if (file_name(path).starts_with(stem) || (target && file_name(target.get()).starts_with(stem)))
      return std::string(known.kind);
  }
  return {};
}

std::string installed_file(std::string_view kind) {
  if (std::string path = environment("TPU_LIBRARY_PATH"); kind == "TPU" && !path.empty()) return path;
  for (const std::string& folder : package_folders()) {
    for (const KnownPlugin& known : kKnownPlugins) {
      std::string path = fmt::format("{}/{}", folder, known.file);
      if (known.kind == kind && access(path.c_str(), F_OK) == 0) return path;
    }
  }
  return {};
}

}  // namespace

std::string in_capitals(std::string text) {
  for (char& letter : text) letter = letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter;
  return text;
}

PluginChoice choose_plugin() {
  PluginChoice choice{environment("TREADLE_PJRT_PLUGIN"), in_capitals(environment("PJRT_DEVICE")), {}};
  if (!choice.path.empty()) {
    choice.kind = kind_of_file(choice.path);
  } else if (choice.kind.empty()) {
    if (!has_tpu_chips()) {
      fail(
          "this machine has no TPU, and no other PJRT plugin was chosen; for XLA on the CPU, run `pip install "
          "xla-cpu-pjrt` and set PJRT_DEVICE=CPU");
    }
    choice.kind = "TPU";
  }
  // Loading libtpu is enough to make it call the cloud's metadata server.
  if (choice.kind == "TPU" && !has_tpu_chips())
    fail("a TPU was asked for, but this machine has no TPU chips, so libtpu was not loaded");

  const KnownPlugin* known = std::ranges::find(kKnownPlugins, choice.kind, &KnownPlugin::kind);
  const bool is_known = known != std::end(kKnownPlugins);
  choice.remedy = is_known
                      ? fmt::format("run `pip install --upgrade {}`, or name a plugin's file in TREADLE_PJRT_PLUGIN",
                                    known->package)
                      : "name a current plugin's file in TREADLE_PJRT_PLUGIN";
  if (!choice.path.empty()) return choice;
  if (!is_known) {
    fail("PJRT_DEVICE is '{}', but must be TPU, CUDA or CPU; name any other plugin's file in TREADLE_PJRT_PLUGIN",
         environment("PJRT_DEVICE"));
  }
  choice.path = installed_file(choice.kind);
  if (choice.path.empty()) fail("the PJRT plugin for {} is not installed; {}", choice.kind, choice.remedy);
  return choice;
}

}  // namespace treadle::xla
