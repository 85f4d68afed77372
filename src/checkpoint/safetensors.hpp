#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/bytes.hpp"
#include "treadle/tensor.hpp"

// The safetensors container: the length of a JSON header, the header, and the elements of named tensors.

namespace treadle::safetensors {

/// The `safetensors` package reads no longer header either.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr std::size_t kMaxRank = 64;
/// The one name that a tensor cannot have.
inline constexpr std::string_view kMetadataKey = "__metadata__";

using Metadata = std::vector<std::pair<std::string, std::string>>;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct Entry {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;
  /// Where its bytes lie, counted from the end of the header.
  int64_t begin = 0;
  int64_t end = 0;
};

struct Header {
  Metadata metadata;
  /// In the header's order. Together they cover the data once, and all of it is in the source.
  std::vector<Entry> entries;
  /// The number of bytes before the data.
  int64_t size = 0;

  /// Null if the metadata has no such key.
  const std::string* find(std::string_view key) const;
};

/// Refuses a shape that is impossible, or past the limits.
int64_t byte_count(const Shape& shape, DType dtype);

/// The names must differ. Every tensor starts at a multiple of its element's size. A complex128 tensor, which the
/// format lacks, is written as float64 with a last dimension of 2, and named in the metadata.
void write(const Sink& sink, NamedTensors tensors, Metadata metadata);

Header read_header(const Source& source);
/// The tensor of each entry, on the CPU, from a source whose header has just been read. Those of a mapped source lie
/// in its mapping.
Tensors read_tensors(const Source& source, const Header& header);

/// A new CPU tensor, filled with the source's next bytes.
Tensor read_tensor(const Source& source, const Shape& shape, DType dtype);

}  // namespace treadle::safetensors
