#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "treadle/jit.hpp"

// Programs as ONNX models, for other runtimes.

namespace treadle::onnx {

inline constexpr int kOldestOpset = 14;
inline constexpr int kNewestOpset = 23;

struct Options {
  /// One for each input. Without any, the inputs have the dtypes and shapes that they were traced with.
  Tensors examples{};
  /// They replace the first of the program's own names.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  /// By the name of an input or an output: the dimensions whose sizes may vary, each with a name for its size.
  std::map<std::string, std::map<int64_t, std::string>> dynamic_axes{};
  int opset = 17;
};

/// Writes the model to `path`, atomically. If its weights pass ONNX's limit of 2 GiB, they go to `path` + ".data".
/// Fails with the names of the ops that have no mapping.
void save(const jit::Program& program, const std::filesystem::path& path, const Options& options = {});

}  // namespace treadle::onnx
