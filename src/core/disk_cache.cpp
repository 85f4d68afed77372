#include "core/disk_cache.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "core/stable_hash.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostEntries = 8192;
constexpr std::size_t kMostBytes = std::size_t{2} << 30;
/// A folder is looked over whenever this part of either bound has been written.
constexpr std::size_t kTrimsPerFill = 16;

/// As 16 hexadecimal digits.
std::string digest(std::string_view bytes) { return fmt::format("{:016x}", stable_hash(bytes)); }

fs::path configured_folder(const char* name) {
  for (const auto& [variable, below] :
       {std::pair{"TREADLE_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "treadle"}, {"HOME", ".cache/treadle"}}) {
    if (const char* root = std::getenv(variable); root && *root) return fs::path(root) / below / name;
  }
  return {};
}

/// Empty unless the folder is there and only this user can write to it, since what it holds is run.
fs::path private_folder(const char* name) {
  fs::path folder = configured_folder(name);
  if (folder.empty()) return {};
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  const bool is_private = stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? folder : fs::path();
}

/// Removes the older half of the entries of a full folder.
void trim(const fs::path& folder) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::size_t bytes = 0;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code vanished;
    const std::size_t size = entry->file_size(vanished);
    if (vanished || entry->path().extension() != ".kernel") continue;
    entries.emplace_back(entry->last_write_time(vanished), entry->path());
    bytes += size;
  }
  if (entries.size() < kMostEntries && bytes < kMostBytes) return;
  std::sort(entries.begin(), entries.end());
  for (std::size_t i = 0; i < entries.size() / 2; ++i) fs::remove(entries[i].second, error);
}

// An entry is the key, the digest of the value, and the value.
std::string entry_name(std::string_view key) { return digest(key) + ".kernel"; }

}  // namespace

std::optional<std::string> DiskCache::read(std::string_view key) const {
  const fs::path folder = private_folder(folder_name_);
  if (folder.empty()) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(folder / entry_name(key), std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const std::size_t digest_size = digest({}).size();
  if (entry.size() < key.size() + digest_size || !entry.starts_with(key)) return std::nullopt;
  const std::string_view value = entry.substr(key.size() + digest_size);
  if (entry.substr(key.size(), digest_size) != digest(value)) return std::nullopt;
  return std::string(value);
}

void DiskCache::write(std::string_view key, std::string_view value) {
  const fs::path folder = private_folder(folder_name_);
  if (folder.empty()) return;
  bytes_since_trim_ += key.size() + value.size();
  if (writes_++ % (kMostEntries / kTrimsPerFill) == 0 || bytes_since_trim_ > kMostBytes / kTrimsPerFill) {
    bytes_since_trim_ = 0;
    trim(folder);
  }

  std::string draft = folder / "XXXXXX.kernel";
  const int file = mkstemps(draft.data(), sizeof ".kernel" - 1);
  if (file < 0) return;
  const std::string entry = std::string(key).append(digest(value)).append(value);
  const bool written = ::write(file, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(file) != 0 || !written || rename(draft.c_str(), (folder / entry_name(key)).c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace treadle
