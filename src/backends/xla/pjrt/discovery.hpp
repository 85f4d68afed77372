#pragma once

#include <string>

namespace treadle::xla {

struct PluginChoice {
  std::string path;
  /// "TPU", "CUDA" or "CPU"; empty for a plugin that Treadle does not know.
  std::string kind;
  /// What to do if the file turns out to be unusable.
  std::string remedy;
};

/// The plugin that the environment asks for, or else the one for this machine's TPU. It loads nothing. Throws, and says
/// what to install or set, if there is none.
PluginChoice choose_plugin();

/// For ASCII, in any locale.
std::string in_capitals(std::string text);

}  // namespace treadle::xla
