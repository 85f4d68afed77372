#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>

#include "core/fail.hpp"
#include "door/table.hpp"
#include "engine/op_call.hpp"
#include "treadle/data.hpp"
#include "treadle/ops/creation.hpp"

// An IDX file is two zero bytes, a byte for the element type, a byte for the rank, a 32-bit size for each dimension,
// and the elements in row-major order. All numbers are big-endian.

namespace treadle::data {
namespace {

/// A file that is inflated as it is read, if it is gzipped.
class Source {
 public:
  explicit Source(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) {
      const int cause = errno;
      fail(cause == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot open \"{}\": {}", path,
           std::generic_category().message(cause));
    }
    gzbuffer(file_.get(), 1U << 17);
  }

  const std::string& path() const { return path_; }

  /// Reads fewer than `count` bytes only at the end of the file.
  std::size_t read(void* destination, std::size_t count) {
    const std::size_t done = gzfread(destination, 1, count, file_.get());
    int status = Z_OK;
    const char* reason = gzerror(file_.get(), &status);  // It starts with the path.
    if (status == Z_ERRNO) fail(ErrorKind::Io, "cannot read {}", reason);
    if (status == Z_BUF_ERROR) fail("\"{}\" is truncated: its compressed data stops short", path_);
    if (status != Z_OK) fail("the compressed data is corrupt in {}", reason);
    return done;
  }

  /// The bytes that are left, where that is known without reading them.
  std::optional<std::size_t> remaining() {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(path_, error);
    if (error || !gzdirect(file_.get())) return std::nullopt;
    return size - gztell(file_.get());
  }

 private:
  const std::string& path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct Header {
  DType dtype = DType::UInt8;
  Shape shape;
  /// Of the elements.
  std::size_t bytes = 0;
};

std::optional<DType> element_type(std::uint8_t code) {
  switch (code) {
    case 0x08: return DType::UInt8;
    case 0x09: return DType::Int8;
    case 0x0b: return DType::Int16;
    case 0x0c: return DType::Int32;
    case 0x0d: return DType::Float32;
    case 0x0e: return DType::Float64;
    default: return std::nullopt;
  }
}

std::uint32_t read_header_word(Source& source) {
  std::array<std::uint8_t, 4> bytes{};
  if (source.read(bytes.data(), bytes.size()) < bytes.size()) {
    fail("\"{}\" is truncated: it ends inside its header", source.path());
  }
  std::uint32_t word = 0;
  for (const std::uint8_t byte : bytes) word = word << 8 | byte;
  return word;
}

Header read_header(Source& source) {
  const std::uint32_t magic = read_header_word(source);
  const std::optional<DType> dtype = element_type(magic >> 8 & 0xff);
  if (magic >> 16 != 0 || !dtype) fail("\"{}\" is not an IDX file: it starts with {:#010x}", source.path(), magic);

  Shape shape;
  for (std::uint32_t dim = 0; dim < (magic & 0xff); ++dim) shape.push_back(read_header_word(source));
  auto extent = static_cast<int64_t>(itemsize(*dtype));
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent)) {
      fail("\"{}\" is corrupt: no memory could hold the shape {} in its header", source.path(), shape);
    }
  }
  return {*dtype, shape, numel(shape) * itemsize(*dtype)};
}

void require_length(const Source& source, const Header& header, std::size_t found) {
  if (found < header.bytes) {
    fail("\"{}\" is truncated: {} elements of shape {} take {} bytes, but it has {}", source.path(), header.dtype,
         header.shape, header.bytes, found);
  }
  if (found > header.bytes) {
    fail("\"{}\" is too long: it goes on after the {} bytes that {} elements of shape {} take", source.path(),
         header.bytes, header.dtype, header.shape);
  }
}

using Bytes = std::unique_ptr<std::byte, void (*)(void*)>;

/// The buffer grows as the data arrives, so a false header cannot claim memory.
Bytes read_elements(Source& source, const Header& header) {
  if (const auto remaining = source.remaining()) require_length(source, header, *remaining);
  Bytes bytes(nullptr, std::free);
  std::size_t length = 0, capacity = 0;
  // Asking for one byte too many finds a file that is too long, and makes zlib test its checksum.
  while (length == capacity && length <= header.bytes) {
    capacity = std::min(header.bytes + 1, std::max<std::size_t>(2 * capacity, 1 << 20));
    std::byte* const smaller = bytes.release();
    bytes.reset(static_cast<std::byte*>(std::realloc(smaller, capacity)));
    if (!bytes) {
      std::free(smaller);
      fail(ErrorKind::OutOfMemory, "\"{}\" holds {} bytes, for which there is no memory", source.path(), header.bytes);
    }
    length += source.read(bytes.get() + length, capacity - length);
  }
  require_length(source, header, length);
  return bytes;
}

Tensor read_named(const std::string& folder, const std::string& name) {
  const std::string plain = (std::filesystem::path(folder) / name).string();
  for (const std::string& path : {plain, plain + ".gz"}) {
    if (std::error_code error; std::filesystem::exists(path, error) || error) return read_idx(path);
  }
  fail(ErrorKind::FileNotFound, "\"{}\" has neither {} nor {}.gz", folder, name, name);
}

}  // namespace

Tensor read_idx(const std::string& path) {
  const OpCall call("read_idx");
  if (path.find('\0') != std::string::npos) fail(ErrorKind::Value, "the path has a null character in it");
  Source source(path);
  const Header header = read_header(source);
  const Bytes bytes = read_elements(source, header);
  const std::size_t width = itemsize(header.dtype);
  if (width > 1 && std::endian::native == std::endian::little) {
    for (std::size_t at = 0; at < header.bytes; at += width) std::reverse(bytes.get() + at, bytes.get() + at + width);
  }
  return from_host(bytes.get(), header.shape, header.dtype);
}

LabelledImages read_mnist(const std::string& folder, bool train) {
  const OpCall call("read_mnist");
  const std::string half = train ? "train" : "t10k";
  const Tensor images = read_named(folder, half + "-images-idx3-ubyte");
  const Tensor labels = read_named(folder, half + "-labels-idx1-ubyte");
  const bool are_bytes = images.dtype() == DType::UInt8 && labels.dtype() == DType::UInt8;
  if (!are_bytes || images.dim() != 3 || labels.shape() != Shape{images.size(0)}) {
    fail("\"{}\" should have uint8 images [n, height, width] and labels [n], but has {} {} and {} {}", folder,
         images.dtype(), images.shape(), labels.dtype(), labels.shape());
  }
  return {images, labels.to(DType::Int64)};
}

namespace {

Tensor read_idx_row(std::string_view path) { return read_idx(std::string(path)); }

std::array<Tensor, 2> read_mnist_row(std::string_view folder, bool train) {
  const auto [images, labels] = read_mnist(std::string(folder), train);
  return {images, labels};
}

const table::Rows kRows{
    table::op<read_idx_row>("read_idx(path)", kPrivate, "The tensor in an IDX file."),
    table::op<read_mnist_row>("read_mnist(folder, train)", kPrivate, "The images and labels in a folder of IDX files."),
};

}  // namespace
}  // namespace treadle::data
