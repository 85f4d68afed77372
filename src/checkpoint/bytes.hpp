#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>

// Where the bytes of a file come from and go to.

namespace treadle {

/// Takes all of the bytes, or throws.
using Sink = std::function<void(const void* data, std::size_t size)>;

/// A whole file in memory. Writes to the memory stay in this process, and never reach the file.
class MappedFile {
 public:
  MappedFile() = default;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  virtual ~MappedFile() = default;

  virtual std::byte* data() const = 0;
  /// Throws if the file has been cut short since, which takes the memory away too.
  virtual void check_intact() const = 0;
};

/// Bytes that are read once, in order. Their number is known first, so that sizes can be checked against it.
struct Source {
  /// Fills all of `data`, or throws.
  std::function<void(void* data, std::size_t size)> read;
  std::int64_t size = 0;
  /// Whether bytes that are left over are a fault. In a stream they may be the start of something else.
  bool is_whole_file = false;
  /// All of the bytes, if they can be used where they lie.
  std::shared_ptr<const MappedFile> mapping{};
};

Sink stream_sink(std::ostream& stream);
Source stream_source(std::istream& stream);
Source file_source(const std::string& path);
/// The same, with a `mapping` where the file system allows one.
Source mapped_source(const std::string& path);

/// Lets `write` fill a new file, which then takes the place of `path` in one step, with the old one's permissions.
/// A link is followed. A pipe, a device or a file without a name cannot be replaced, and is written to directly. So is
/// an empty file, for those who hold it open; an error leaves it empty.
void replace_file(const std::string& path, const std::function<void(const Sink&)>& write);

}  // namespace treadle
