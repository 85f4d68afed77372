#include "checkpoint/bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <istream>
#include <memory>
#include <ostream>
#include <tuple>

#include "checkpoint/draft.hpp"
#include "core/blocking.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, const std::string& path) {
  const int code = errno;
  fail(code == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot {} '{}': {}", action, path,
       std::generic_category().message(code));
}

void check_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorKind::Value, "the path has a null character");
}

/// An open file. Errors call it `name`.
class File {
 public:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

  int64_t regular_size() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail_to("read", name_);
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::Io, "cannot read '{}': it is not a regular file", name_);
    return status.st_size;
  }

  void read(void* data, std::size_t size) const { transfer("read", ::read, static_cast<char*>(data), size); }
  Sink sink() const {
    return [this](const void* data, std::size_t size) {
      transfer("write", ::write, static_cast<const char*>(data), size);
    };
  }
  void sync() const {
    const Blocking blocking;
    if (::fsync(descriptor_) != 0) fail_to("write", name_);
  }

 private:
  void transfer(std::string_view action, auto* call, auto* data, std::size_t size) const {
    const Blocking blocking;
    while (size > 0) {
      const ssize_t done = call(descriptor_, data, size);
      if (done < 0 && errno == EINTR) continue;
      if (done < 0) fail_to(action, name_);
      if (done == 0) fail(ErrorKind::Io, "cannot {} '{}': it ended early", action, name_);
      data += done;
      size -= done;
    }
  }

  int descriptor_;
  std::string name_;
};

int open_existing(const std::string& path, int flags, std::string_view action) {
  const Blocking blocking;  // a pipe waits for its other end
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC);
  if (descriptor < 0) fail_to(action, path);
  return descriptor;
}

std::shared_ptr<const File> open_to_read(const std::string& path) {
  check_path(path);
  return std::make_shared<File>(open_existing(path, O_RDONLY | O_NONBLOCK, "open"), path);
}

Source source_of(const std::shared_ptr<const File>& file) {
  return {.read = [file](void* data, std::size_t size) { file->read(data, size); },
          .size = file->regular_size(),
          .is_whole_file = true};
}

class PrivateMapping final : public MappedFile {
 public:
  PrivateMapping(std::shared_ptr<const File> file, void* data, int64_t size)
      : file_(std::move(file)), data_(data), size_(size) {}
  ~PrivateMapping() override { ::munmap(data_, size_); }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }
  void check_intact() const override {
    if (file_->regular_size() < size_) {
      fail(ErrorKind::Io, "the weights lay in '{}', which has been cut short; to replace it, save to its path",
           file_->name());
    }
  }

 private:
  std::shared_ptr<const File> file_;
  void* data_;
  int64_t size_;
};

/// Where `path` leads, whether or not anything is there.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code not_a_link;
  for (int link = 0; link < kMaxLinks; ++link) {
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

/// Writes into `path` if that is an empty file, which someone may hold open, and which has nothing to lose.
bool fill_if_empty(const std::string& path, const std::function<void(const Sink&)>& write) {
  const File file(open_existing(path, O_WRONLY, "write"), path);
  // Of two saves at once, the second replaces the file.
  const struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  const bool is_taken = ::fcntl(file.descriptor(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
  if (is_taken || file.regular_size() > 0) return false;
  try {
    write(file.sink());
    file.sync();
  } catch (...) {
    std::ignore = ::ftruncate(file.descriptor(), 0);
    throw;
  }
  return true;
}

/// Makes a rename outlast a power cut. Some file systems cannot, and the file is whole either way.
void sync_folder(const fs::path& folder) {
  const Blocking blocking;
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

}  // namespace

Sink stream_sink(std::ostream& stream) {
  return [&stream](const void* data, std::size_t size) {
    if (!stream.write(static_cast<const char*>(data), static_cast<std::streamsize>(size)).flush())
      fail(ErrorKind::Io, "cannot write to the stream");
  };
}

Source stream_source(std::istream& stream) {
  const std::streampos start = stream.tellg();
  const std::streampos end = stream.seekg(0, std::ios::end).tellg();
  if (!stream.seekg(start)) fail(ErrorKind::Io, "the stream has failed, or cannot seek");
  const auto read = [&stream](void* data, std::size_t size) {
    if (!stream.read(static_cast<char*>(data), static_cast<std::streamsize>(size)))
      fail(ErrorKind::Io, "cannot read from the stream");
  };
  return {.read = read, .size = end - start};
}

Source file_source(const std::string& path) { return source_of(open_to_read(path)); }

Source mapped_source(const std::string& path) {
  const auto file = open_to_read(path);
  Source source = source_of(file);
  void* data = ::mmap(nullptr, source.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file->descriptor(), 0);
  if (data != MAP_FAILED) source.mapping = std::make_shared<PrivateMapping>(file, data, source.size);
  return source;
}

void replace_file(const std::string& path, const std::function<void(const Sink&)>& write) {
  check_path(path);
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists ? ::access(path.c_str(), W_OK) != 0 : errno != ENOENT) fail_to("write", path);
  const fs::path target = follow_links(path);
  // /dev/fd/3 may stand for a file that has no name, and then leads to one such as "/tmp/#12 (deleted)".
  const bool is_nameless = exists && ::access(target.c_str(), F_OK) != 0;
  if (is_nameless || (exists && !S_ISREG(old.st_mode))) {
    write(File(open_existing(path, O_WRONLY | O_TRUNC, "write"), path).sink());
    return;
  }

  if (exists && old.st_size == 0 && fill_if_empty(path, write)) return;

  const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  remove_abandoned_drafts(folder);
  Draft draft(folder);
  const File file(draft.open(), path);
  if (file.descriptor() < 0) fail_to("create", path);
  if (exists) ::fchmod(file.descriptor(), old.st_mode & 0777);  // not every file system has permissions
  write(file.sink());
  file.sync();
  if (!draft.rename(file.descriptor(), target)) fail_to("replace", path);
  sync_folder(folder);
}

}  // namespace treadle
