#include "program/torchscript/zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <climits>

#include "core/fail.hpp"

namespace treadle::torchscript {
namespace {

constexpr std::uint64_t kMostMembers = 1'000'000;
/// All members together, as a multiple of the archive's size. They may overlap, and then count twice.
constexpr std::uint64_t kMostGrowth = 100;
/// In a field whose value is in the zip64 record.
constexpr std::uint64_t kIsElsewhere = 0xffff'ffff;
constexpr std::uint64_t kDeflated = 8;

/// Just after `signature`, which must be at `offset`.
Cursor record_at(std::string_view bytes, std::uint64_t offset, std::string_view signature) {
  Cursor cursor{bytes};
  cursor.take(offset);
  if (cursor.take(signature.size()) != signature) fail("its zip archive is corrupt");
  return cursor;
}

struct Directory {
  std::uint64_t count;
  std::uint64_t offset;
};

Directory find_directory(std::string_view bytes) {
  constexpr std::size_t kLocatorSize = 20;
  const std::size_t end = bytes.rfind("PK\5\6");
  if (end == std::string_view::npos) fail("its zip archive is truncated");
  if (end >= kLocatorSize && bytes.substr(end - kLocatorSize).starts_with("PK\6\7")) {
    Cursor large = record_at(bytes, Cursor{bytes.substr(end - kLocatorSize + 8)}.integer(8), "PK\6\6");
    large.take(28);
    const std::uint64_t count = large.integer(8);
    large.take(8);
    return {count, large.integer(8)};
  }
  Cursor small{bytes.substr(end)};
  small.take(10);
  const std::uint64_t count = small.integer(2);
  small.take(4);
  return {count, small.integer(4)};
}

std::string inflated(std::string_view packed, std::uint64_t size) {
  if (packed.size() > UINT_MAX || size > UINT_MAX) fail("a compressed member has over 4 GiB, which is the limit");
  std::string bytes(size, '\0');
  z_stream stream{};
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
  stream.avail_in = packed.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = size;
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const int outcome = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  if (outcome != Z_STREAM_END || stream.avail_out != 0) fail("a compressed member is corrupt");
  return bytes;
}

}  // namespace

std::string_view Cursor::take(std::uint64_t count) {
  if (count > rest.size()) fail("it is truncated or corrupt");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

std::uint64_t Cursor::integer(int size) {
  std::uint64_t value = 0;
  const std::string_view bytes = take(size);
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) value = value << 8 | static_cast<unsigned char>(*byte);
  return value;
}

Zip::Zip(std::string_view bytes) : bytes_(bytes) {
  auto [count, offset] = find_directory(bytes);
  if (count > kMostMembers) fail("its zip archive has more than {} members, which is the limit", kMostMembers);
  for (std::uint64_t allowance = kMostGrowth * bytes.size(); count > 0; --count) {
    Cursor entry = record_at(bytes, offset, "PK\1\2");
    Member member;
    entry.take(6);
    member.method = entry.integer(2);
    entry.take(8);
    member.packed_size = entry.integer(4);
    member.size = entry.integer(4);
    const std::uint64_t lengths[] = {entry.integer(2), entry.integer(2), entry.integer(2)};
    entry.take(8);
    member.offset = entry.integer(4);
    const std::string_view path = entry.take(lengths[0]);
    for (Cursor extras{entry.take(lengths[1])}; extras.rest.size() >= 4;) {
      const bool is_zip64 = extras.integer(2) == 1;
      Cursor extra{extras.take(extras.integer(2))};
      for (std::uint64_t* field : {&member.size, &member.packed_size, &member.offset}) {
        if (is_zip64 && *field == kIsElsewhere) *field = extra.integer(8);
      }
    }
    entry.take(lengths[2]);
    offset = bytes.size() - entry.rest.size();
    if (member.size > allowance) fail("it unpacks to over {} times its size, which is the limit", kMostGrowth);
    allowance -= member.size;
    members_.emplace(path.substr(path.find('/') + 1), member);
  }
}

std::string_view Zip::read(const std::string& name) {
  const auto found = members_.find(name);
  if (found == members_.end()) fail("its zip archive lacks '{}'", name);
  Member& member = found->second;
  Cursor local = record_at(bytes_, member.offset, "PK\3\4");
  local.take(22);
  const std::uint64_t name_length = local.integer(2);
  local.take(name_length + local.integer(2));
  if (member.method == 0) return local.take(member.size);
  if (member.method != kDeflated) fail("'{}' is compressed by the unknown method {}", name, member.method);
  if (member.unpacked.size() != member.size) member.unpacked = inflated(local.take(member.packed_size), member.size);
  return member.unpacked;
}

}  // namespace treadle::torchscript
