#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace treadle::torchscript {

/// The members of a zip archive in memory, by their names within its one folder.
class Zip {
 public:
  /// Trusts nothing in `bytes`, which must outlive it.
  explicit Zip(std::string_view bytes);

  bool has(const std::string& name) const { return members_.contains(name); }
  /// Valid for as long as the archive.
  std::string_view read(const std::string& name);

 private:
  struct Member {
    std::uint64_t method = 0;
    std::uint64_t packed_size = 0;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
    std::string unpacked{};
  };

  std::string_view bytes_;
  std::map<std::string, Member> members_;
};

/// Reads bytes in order, and fails at their end.
struct Cursor {
  std::string_view take(std::uint64_t count);
  /// Little-endian, of `size` bytes.
  std::uint64_t integer(int size);

  std::string_view rest;
};

}  // namespace treadle::torchscript
