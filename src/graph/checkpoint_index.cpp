#include "graph/checkpoint_index.hpp"

#include <algorithm>
#include <sstream>

#include "checkpoint/bytes.hpp"
#include "core/fail.hpp"
#include "core/warning.hpp"
#include "treadle/graph/training.hpp"

// Lines of protobuf text, with paths that are relative to the file's folder. People edit them, to go back to an earlier
// checkpoint, and a line that was passed over would have them resume from another.

namespace treadle::graph {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLatest = "model_checkpoint_path", kKept = "all_model_checkpoint_paths";
constexpr std::string_view kTimes[] = {"all_model_checkpoint_timestamps", "last_preserved_timestamp"};

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    const bool is_special = c == '"' || c == '\\' || (c >= 0 && c < ' ');
    result += is_special ? fmt::format("\\{:03o}", static_cast<int>(c)) : std::string(1, c);
  }
  return result + '"';
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

bool is_blank(std::string_view text) { return trimmed(text).empty() || trimmed(text).starts_with('#'); }

/// What is between the quotes; none if `text` is anything but one string.
std::optional<std::string> unquoted(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('\'')) return std::nullopt;
  const auto is_octal = [&](std::size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '7'; };
  std::string content;
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == text.front()) return is_blank(text.substr(i + 1)) ? std::optional(content) : std::nullopt;
    if (text[i] == '\\' && is_octal(i + 1) && is_octal(i + 2) && is_octal(i + 3)) {
      content += static_cast<char>((text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 + (text[i + 3] - '0'));
      i += 3;
    } else {
      content += text[i] == '\\' && i + 1 < text.size() ? text[++i] : text[i];
    }
  }
  return std::nullopt;
}

std::string read_text(const fs::path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const Source source = file_source(path.string());
  std::string text(source.size, '\0');
  source.read(text.data(), text.size());
  return text.erase(0, text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

}  // namespace

void write_index(const fs::path& folder, const std::vector<std::string>& paths) {
  const auto line = [&](std::string_view field, const std::string& path) {
    const bool is_here = fs::path(path).parent_path() == folder;
    return fmt::format("{}: {}\n", field,
                       quoted(is_here ? fs::path(path).filename().string() : fs::absolute(path).string()));
  };
  std::string text = line(kLatest, paths.back());
  for (const std::string& path : paths) text += line(kKept, path);
  replace_file((folder / kIndexName).string(), [&](const Sink& sink) { sink(text.data(), text.size()); });
}

std::vector<std::string> list_checkpoints(const std::string& folder) {
  const fs::path index = fs::path(folder) / kIndexName;
  if (!is_file(index)) return {};
  std::vector<std::string> paths;
  std::string latest;
  std::istringstream lines(read_text(index));
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const std::size_t colon = line.find(':');
    const std::string_view field = trimmed(std::string_view(line).substr(0, colon));
    if (is_blank(line) || std::ranges::count(kTimes, field) > 0) continue;
    const std::optional<std::string> name = unquoted(trimmed(std::string_view(line).substr(colon + 1)));
    if (!name || (field != kLatest && field != kKept)) {
      fail(ErrorKind::Value, "line {} of '{}' names no checkpoint; write it in UTF-8, as {}: \"model.ckpt-100\"",
           number, index.string(), kLatest);
    }
    const std::string path = (fs::path(folder) / *name).string();
    if (is_file(path)) {
      if (field == kLatest) latest = path;
      if (field == kKept) paths.push_back(path);
    } else if (field == kLatest) {
      warn(fmt::format("'{}' names '{}' as the latest checkpoint, but there is no such file", index.string(), *name));
    }
  }
  if (latest.empty()) return paths;
  std::erase(paths, latest);
  paths.push_back(latest);
  return paths;
}

}  // namespace treadle::graph
