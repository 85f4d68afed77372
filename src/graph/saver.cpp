#include <algorithm>
#include <filesystem>

#include "core/fail.hpp"
#include "graph/checkpoint_index.hpp"
#include "treadle/checkpoint.hpp"
#include "treadle/graph/training.hpp"

namespace treadle::graph {
namespace {

namespace fs = std::filesystem;

std::map<std::string, Symbol> by_name(const Symbols& variables) {
  std::map<std::string, Symbol> named;
  for (const Symbol& variable : variables) named.emplace(variable.operation().name(), variable);
  return named;
}

}  // namespace

Saver::Saver(const Symbols& variables, int max_to_keep) : Saver(by_name(variables), max_to_keep) {}

Saver::Saver(std::map<std::string, Symbol> variables, int max_to_keep)
    : variables_(std::move(variables)), max_to_keep_(max_to_keep) {
  if (variables_.empty()) fail(ErrorKind::Value, "No variables to save");
  for (const auto& [name, variable] : variables_) {
    if (!variable.is_variable()) fail(ErrorKind::Type, "a Saver keeps variables, and '{}' is none", variable.name());
  }
}

std::string Saver::save(const Session& session, const std::string& path, std::optional<int64_t> step) {
  std::string file = step ? fmt::format("{}-{}", path, *step) : path;
  const fs::path folder = fs::path(file).parent_path();
  if (!fs::path(file).has_filename() || fs::path(file).filename() == kIndexName)
    fail(ErrorKind::Value, "cannot save to '{}': the file needs a name, and '{}' is that of the list", file,
         kIndexName);

  Symbols fetches;
  for (const auto& [name, variable] : variables_) fetches.push_back(variable);
  const std::vector<Fetched> values = session.run(fetches);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, variable] : variables_) tensors.emplace(name, std::get<Tensor>(values[tensors.size()]).cpu());
  std::error_code ignored;  // saving reports a folder that is missing, and an old file may be gone already
  if (!folder.empty()) fs::create_directories(folder, ignored);
  treadle::save(tensors, file);

  const auto is_this_file = [&](const std::string& other) { return fs::equivalent(other, file, ignored); };
  std::erase_if(kept_, is_this_file);
  kept_.push_back(file);
  const auto excess = max_to_keep_ > 0 ? std::max<std::ptrdiff_t>(std::ssize(kept_) - max_to_keep_, 0) : 0;
  const auto first_kept = kept_.begin() + excess;
  write_index(folder, std::vector(first_kept, kept_.end()));
  for (auto old = kept_.begin(); old != first_kept; ++old) fs::remove(*old, ignored);
  kept_.erase(kept_.begin(), first_kept);
  return file;
}

void Saver::restore(const Session& session, const std::string& path) const {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
    fail(ErrorKind::Value, "'{}' is not a valid checkpoint: {}", path,
         fs::exists(path + ".index", ignored) ? "it is in TensorFlow's format, which Treadle does not read"
                                              : "there is no such file");
  }
  const std::map<std::string, Tensor> tensors = load(path, kCpu).state_dict();
  Feeds values;
  for (const auto& [name, variable] : variables_) {
    const auto found = tensors.find(name);
    if (found == tensors.end())
      throw Failure(Failure::Code::NotFound, fmt::format("Key {} not found in checkpoint '{}'", name, path));
    if (found->second.dtype() != variable.dtype()) {
      throw Failure(Failure::Code::InvalidArgument, fmt::format("the variable '{}' is {}, but in '{}' it is {}", name,
                                                                variable.dtype(), path, found->second.dtype()));
    }
    values.emplace_back(variable, found->second);
  }
  session.load(values);
}

}  // namespace treadle::graph
