#include "backends/remote/token_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>
#include <vector>

#include "core/environment.hpp"
#include "core/fail.hpp"

namespace treadle::remote {
namespace {

namespace fs = std::filesystem;

/// The second serves a user without a home that can be written to, as in many containers.
std::vector<fs::path> token_folders() {
  std::vector<fs::path> folders;
  if (const fs::path home = environment("HOME"); home.is_absolute()) folders.push_back(home / ".treadle-tokens");
  folders.emplace_back(fmt::format("/tmp/treadle-tokens-{}", ::geteuid()));
  return folders;
}

bool is_private(const fs::path& folder) {
  struct stat status{};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

/// Several machines may share a home.
std::string prefix_of_host() {
  char host[HOST_NAME_MAX + 1] = {};
  ::gethostname(host, HOST_NAME_MAX);
  return fmt::format("{}@", host);
}

std::string file_name(const Address& address) { return prefix_of_host() + address.endpoint(); }

void remove_unlocked(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(prefix_of_host())) continue;
    const int descriptor = ::open(entry->path().c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (::flock(descriptor, LOCK_SH | LOCK_NB) == 0) ::unlink(entry->path().c_str());
    ::close(descriptor);
  }
}

}  // namespace

std::string new_token() {
  std::array<std::uint64_t, 4> words{};
  if (::getentropy(words.data(), sizeof words) != 0) fail(ErrorKind::Io, "the system has no randomness for a token");
  std::string token;
  for (const std::uint64_t word : words) token += fmt::format("{:016x}", word);
  return token;
}

TokenFile::TokenFile(const Address& address, const std::string& token) {
  std::string tried;
  for (const fs::path& folder : token_folders()) {
    ::mkdir(folder.c_str(), S_IRWXU);
    if (is_private(folder) && write_in(folder, address, token)) return;
    tried += fmt::format("{}'{}'", tried.empty() ? "" : " or ", folder.string());
  }
  fail(ErrorKind::Io, "cannot keep a token where only this user reads it, in {}; give one with --token-file", tried);
}

bool TokenFile::write_in(const fs::path& folder, const Address& address, const std::string& token) {
  // One server at a time, or a file could be deleted before it is locked.
  const int turn = ::open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (turn < 0) return false;
  ::flock(turn, LOCK_EX);
  remove_unlocked(folder);
  path_ = folder / file_name(address);
  ::unlink(path_.c_str());
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  const bool is_written = descriptor_ >= 0 && ::write(descriptor_, token.data(), token.size()) == std::ssize(token);
  if (is_written) {
    ::flock(descriptor_, LOCK_EX | LOCK_NB);
  } else if (descriptor_ >= 0) {
    ::unlink(path_.c_str());
    ::close(descriptor_);
  }
  ::close(turn);
  return is_written;
}

TokenFile::~TokenFile() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

std::string find_token(const Address& address) {
  for (const fs::path& folder : token_folders()) {
    if (std::string token; is_private(folder) && std::ifstream(folder / file_name(address)) >> token) return token;
  }
  return {};
}

}  // namespace treadle::remote
