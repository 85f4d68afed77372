#pragma once

#include <filesystem>
#include <string>
#include <vector>

// The list of a folder's checkpoints, in TensorFlow's format. `list_checkpoints` reads it.

namespace treadle::graph {

inline constexpr std::string_view kIndexName = "checkpoint";

/// The latest is last.
void write_index(const std::filesystem::path& folder, const std::vector<std::string>& paths);

}  // namespace treadle::graph
