#include "checkpoint/draft.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <ctime>

#include "core/blocking.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".treadle-";
constexpr std::string_view kSuffix = ".tmp";
/// Another machine's lock may not show here, so its draft is abandoned only once nothing has written to it for long.
constexpr std::time_t kSecondsUntilStale = 3600;
/// On average, so that filling a folder with many files takes linear time.
constexpr int64_t kEntriesReadPerSave = 256;

std::string own_prefix() {
  char host[HOST_NAME_MAX + 1] = {};
  ::gethostname(host, HOST_NAME_MAX);
  return fmt::format("{}{}-", kPrefix, host);
}

fs::path new_name(const fs::path& folder) {
  static std::atomic<unsigned> drafts{0};
  return folder / fmt::format("{}{}-{}{}", own_prefix(), ::getpid(), drafts++, kSuffix);
}

std::string path_of(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// Whether `name` is the prefix of this host, two numbers and the suffix. Another host's name may begin with this
/// one's.
bool is_from_this_host(const std::string& name) {
  return name.substr(0, name.rfind('-', name.rfind('-') - 1) + 1) == own_prefix();
}

void remove_if_abandoned(const fs::path& draft) {
  const int descriptor = ::open(draft.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  const bool is_free = ::flock(descriptor, LOCK_SH | LOCK_NB) == 0;
  const bool is_held = !is_free && errno == EWOULDBLOCK;
  if (struct stat status{}; !is_held && ::fstat(descriptor, &status) == 0) {
    const bool is_stale = std::time(nullptr) - status.st_mtime > kSecondsUntilStale;
    if (is_stale || (is_free && is_from_this_host(draft.filename()))) ::unlink(draft.c_str());
  }
  ::close(descriptor);
}

/// Locks a new draft. False if another save took it for an abandoned one first.
bool hold(int descriptor) {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
  struct stat status{};
  return ::fstat(descriptor, &status) != 0 || status.st_nlink > 0;
}

}  // namespace

Draft::~Draft() {
  if (!name_.empty()) ::unlink(name_.c_str());
}

int Draft::open() {
  if (const int nameless = ::open(folder_.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666); nameless >= 0) {
    // Only /proc can give it a name later.
    if (::access(path_of(nameless).c_str(), F_OK) == 0) {
      ::flock(nameless, LOCK_EX | LOCK_NB);
      return nameless;
    }
    ::close(nameless);
  }
  while (true) {
    fs::path name = new_name(folder_);
    const int descriptor = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) {
      if (errno == EEXIST) continue;
      return -1;
    }
    if (hold(descriptor)) {
      name_ = std::move(name);
      return descriptor;
    }
    ::close(descriptor);
  }
}

bool Draft::rename(int descriptor, const fs::path& target) {
  const Blocking blocking;
  while (name_.empty()) {
    fs::path name = new_name(folder_);
    if (::linkat(AT_FDCWD, path_of(descriptor).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      name_ = std::move(name);
    } else if (errno != EEXIST) {
      return false;
    }
  }
  if (::rename(name_.c_str(), target.c_str()) != 0) return false;
  name_.clear();
  ::flock(descriptor, LOCK_UN);  // a forked child would keep it
  return true;
}

void remove_abandoned_drafts(const fs::path& folder) {
  thread_local constinit int64_t saves_to_skip = 0;
  if (saves_to_skip-- > 0) return;
  const Blocking blocking;
  int64_t entries = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error), ++entries) {
    const std::string name = entry->path().filename();
    if (name.starts_with(kPrefix) && name.ends_with(kSuffix)) remove_if_abandoned(entry->path());
  }
  saves_to_skip = entries / kEntriesReadPerSave;
}

}  // namespace treadle
