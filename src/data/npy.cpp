#include "data/npy.hpp"

#include <algorithm>
#include <charconv>
#include <span>

#include "checkpoint/format.hpp"
#include "checkpoint/safetensors.hpp"
#include "core/base.hpp"
#include "core/fail.hpp"
#include "tensor/host.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/view.hpp"

// A file is a magic string, two bytes of version, the length of a header, the header as the text of a Python dict, and
// the elements.

namespace treadle::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// By `DType`, up to uint64.
constexpr std::string_view kTypeCodes[] = {"b1", "u1", "i1", "i2",  "i4", "i8", "f2", "",
                                           "f4", "f8", "c8", "c16", "u2", "u4", "u8"};

struct ElementType {
  /// For wide unsigned integers, which are read as what has arithmetic, the signed ones of their size.
  DType dtype = DType::Float32;
  bool is_big_endian = false;
  bool lacks_sign = false;
};

struct Header {
  std::optional<ElementType> type;
  std::optional<bool> is_fortran_order;
  std::optional<Shape> shape;
  /// The number of bytes before the elements.
  int64_t size = 0;
};

ElementType parse_type(const std::string_view description) {
  std::string code(description);
  const bool is_big_endian = code.starts_with('>');
  code.erase(0, code.find_first_not_of("<>|="));
  if (code.starts_with('O')) fail("it is an array of Python objects; save an array of numbers");
  if (code.starts_with('U') || code.starts_with('S')) fail("it is an array of strings; save an array of numbers");
  const bool lacks_sign = code.starts_with('u') && code != "u1";
  if (lacks_sign) code.front() = 'i';
  const auto* found = std::ranges::find(kTypeCodes, code);
  if (code.empty() || found == std::end(kTypeCodes)) fail("Treadle has no dtype for NumPy's '{}'", description);
  return {static_cast<DType>(found - kTypeCodes), is_big_endian, lacks_sign};
}

/// Reads as much of Python's syntax as a header has. Python 2 wrote `u'text'` and `3L`.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text), rest_(text) {}

  Header parse() {
    Header header;
    expect("{");
    for_each_item("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) fail("it is a structured array; save one of its fields");
        header.type = parse_type(string());
      } else if (key == "fortran_order") {
        header.is_fortran_order = take("True");
        if (!*header.is_fortran_order) expect("False");
      } else if (key == "shape") {
        expect("(");
        header.shape.emplace();
        for_each_item(")", [&] { header.shape->push_back(size()); });
      } else {
        fail("its header has the unknown key '{}'", key);
      }
    });
    return header;
  }

 private:
  [[noreturn]] void fail_here() const { fail("its header is corrupt at character {}", text_.size() - rest_.size()); }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail_here();
  }

  void for_each_item(std::string_view closing, const auto& parse_item) {
    while (!take(closing)) {
      parse_item();
      if (!take(",")) return expect(closing);
    }
  }

  std::string_view string() {
    take("u");
    const char* quote = take("\"") ? "\"" : "'";
    if (*quote == '\'') expect(quote);
    const std::string_view content = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(content.size());
    expect(quote);
    return content;
  }

  int64_t size() {
    skip_spaces();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || number < 0) fail_here();
    rest_.remove_prefix(end - rest_.data());
    take("L");
    return number;
  }

  std::string_view text_;
  std::string_view rest_;
};

Header read_header(const Source& source) {
  int64_t position = 0;
  const auto next = [&](int64_t count) {
    if (count > source.size - position) fail("it is empty or truncated: it has {} bytes", source.size);
    std::string bytes(count, '\0');
    source.read(bytes.data(), count);
    position += count;
    return bytes;
  };
  const std::string magic = next(kMagic.size());
  if (magic.starts_with("PK")) fail("it is a .npz archive; save each array by itself, with numpy.save");
  if (magic != kMagic) fail("it is not a .npy file; numpy.save writes one");
  const int version = static_cast<unsigned char>(next(2).front());
  if (version < 1 || version > 3) fail("it is a .npy file of version {}, and Treadle reads versions 1 to 3", version);

  int64_t length = 0;
  const std::string digits = next(version == 1 ? 2 : 4);
  for (std::size_t i = digits.size(); i-- > 0;) length = length << 8 | static_cast<unsigned char>(digits[i]);
  if (length > kMaxNpyHeaderBytes)
    fail("its header would take {} bytes, and the limit is {}", length, kMaxNpyHeaderBytes);
  Header header = HeaderParser(next(length)).parse();
  header.size = position;
  return header;
}

void swap_bytes(const Tensor& fresh) {
  const std::size_t width = itemsize(real_dtype(fresh.dtype()));
  const Computed elements(fresh);
  std::byte* const end = elements.data() + fresh.numel() * itemsize(fresh.dtype());
  for (std::byte* number = elements.data(); number != end; number += width) std::reverse(number, number + width);
}

/// The numbers that the bits of `x` stand for, if they have no sign.
Tensor as_unsigned(const Tensor& x) {
  if (x.dtype() == DType::Int16) return bitwise_and(x.to(DType::Int32), 0xffff);
  if (x.dtype() == DType::Int32) return bitwise_and(x.to(DType::Int64), 0xffff'ffffLL);
  if (any(x < 0).item<bool>()) fail("it has a uint64 that int64 cannot hold");
  return x;
}

Tensor reverse_dimensions(const Tensor& x) {
  Dims order;
  for (int64_t dim = x.dim(); dim-- > 0;) order.push_back(dim);
  return contiguous(permute(x, order));
}

std::string print_header(const Tensor& x) {
  std::string sizes;
  for (const int64_t size : x.shape()) sizes += fmt::format("{}, ", size);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 itemsize(x.dtype()) == 1 ? '|' : '<', kTypeCodes[static_cast<int>(x.dtype())], sizes);
  const std::size_t prefix = kMagic.size() + 4;
  text.resize(round_up(prefix + text.size() + 1, 64) - prefix, ' ');
  text.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return std::string(kMagic).append(version_and_length, sizeof version_and_length) + text;
}

}  // namespace

Tensor read_npy(const Source& source) {
  auto [type, is_fortran_order, shape, header_size] = read_header(source);
  if (!type || !is_fortran_order || !shape) fail("its header lacks 'descr', 'fortran_order' or 'shape'");
  const int64_t bytes = safetensors::byte_count(*shape, type->dtype);
  const int64_t present = source.size - header_size;
  if (bytes > present) fail("it is truncated: the shape {} takes {} bytes, and {} are there", *shape, bytes, present);
  if (bytes < present) fail("{} bytes follow its array; save each array in a file of its own", present - bytes);

  if (*is_fortran_order) std::reverse(shape->begin(), shape->end());
  Tensor tensor = safetensors::read_tensor(source, *shape, type->dtype);
  if (type->is_big_endian) swap_bytes(tensor);
  if (type->lacks_sign) tensor = as_unsigned(tensor);
  return *is_fortran_order ? reverse_dimensions(tensor) : tensor;
}

Tensor read_npy(const std::string& path) {
  const Source source = file_source(path);
  try {
    return read_npy(source);
  } catch (const Error& error) {
    checkpoint::fail_to_load("read_npy", fmt::format("'{}'", path), error);
  }
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.shape().size() > safetensors::kMaxRank)
    fail("write_npy: {} dimensions are more than the limit of {}", tensor.dim(), safetensors::kMaxRank);
  const bool is_lacking = tensor.dtype() == DType::BFloat16 || is_float8(tensor.dtype());
  const Tensor x = contiguous(tensor.detach().cpu().to(is_lacking ? DType::Float32 : tensor.dtype()));
  const std::string header = print_header(x);
  const Computed elements(x);
  replace_file(path, [&](const Sink& sink) {
    sink(header.data(), header.size());
    sink(elements.data(), x.numel() * itemsize(x.dtype()));
  });
}

}  // namespace treadle::data
