#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>
#include <unordered_set>

#include "checkpoint/json.hpp"
#include "core/base.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/host.hpp"
#include "tensor/impl.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and nothing here swaps bytes");

constexpr int64_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::string_view kComplex128Key = "treadle.complex128";

/// By `DType`. Safetensors has no complex128.
constexpr std::string_view kDTypeNames[kDTypeCount] = {
    "BOOL", "U8", "I8",  "I16", "I32", "I64",     "F16",     "BF16",        "F32",         "F64",
    "C64",  "",   "U16", "U32", "U64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0"};

DType parse_dtype(const std::string& name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (name.empty() || found == std::end(kDTypeNames)) fail("Treadle has no dtype {}", name);
  return static_cast<DType>(found - kDTypeNames);
}

void check_rank(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("{} dimensions are more than the limit of {}", shape.size(), kMaxRank);
}

/// The indices of `items`, in the order of `key`; ties keep their order.
std::vector<std::size_t> order_by(const auto& items, const auto& key) {
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair(key(items[index]), index); });
  return order;
}

std::vector<std::size_t> data_order(const std::vector<Entry>& entries) {
  return order_by(entries, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
}

std::string print_header(std::vector<Entry> entries, Metadata metadata) {
  State::List complex128;
  State::Dict members(1);
  for (Entry& entry : entries) {
    if (entry.dtype == DType::Complex128) {
      complex128.emplace_back(entry.name);
      entry.dtype = DType::Float64;
      entry.shape.push_back(2);
    }
    check_rank(entry.shape);
    members.emplace_back(entry.name, State::Dict{{"dtype", std::string(kDTypeNames[static_cast<int>(entry.dtype)])},
                                                 {"shape", json::from_shape(entry.shape)},
                                                 {"data_offsets", State::List{entry.begin, entry.end}}});
  }
  if (!complex128.empty()) metadata.emplace_back(kComplex128Key, json::print(complex128));
  members.front() = {std::string(kMetadataKey), State::Dict(metadata.begin(), metadata.end())};

  std::string text = json::print(members);
  text.resize(round_up(text.size(), 8), ' ');
  if (text.size() > kMaxHeaderBytes)
    fail("its header would take {} bytes, and the limit is {}; keep long lists in tensors", text.size(),
         kMaxHeaderBytes);
  return text;
}

/// As `snapshot`, but with no copy, for which there may be no memory. So what NumPy can see may still change.
Tensor held(const Tensor& x) {
  const Ref<engine::Value> value = impl(x).storage->value();
  Tensor alias = prim::alias(x, layout_of(x));
  if (!value->is_exposed()) impl(alias).storage = make_ref<Storage>(value);
  return alias;
}

std::string read_header_text(const Source& source) {
  if (source.size < kLengthBytes) fail("it is empty or truncated: it has {} bytes", source.size);
  std::uint64_t length = 0;
  source.read(&length, kLengthBytes);
  if (std::string_view(reinterpret_cast<const char*>(&length), kLengthBytes).starts_with("PK\3\4") &&
      length > static_cast<std::uint64_t>(source.size))
    fail("it is a zip archive, as torch.save and TorchScript write, and not a safetensors file");
  if (length > kMaxHeaderBytes)
    fail("it is corrupt, or not a safetensors file: its header would take {} bytes, and the limit is {}", length,
         kMaxHeaderBytes);
  if (static_cast<int64_t>(length) > source.size - kLengthBytes)
    fail("it is truncated: its header takes {} bytes, and {} are there", length, source.size - kLengthBytes);
  std::string text(length, '\0');
  source.read(text.data(), length);
  return text;
}

Entry parse_entry(const std::string& name, const State& fields) try {
  const Shape offsets = json::to_shape(fields.at("data_offsets"));
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) fail("its data_offsets are no range of bytes");
  Entry entry{name, parse_dtype(fields.at("dtype").as<std::string>()), json::to_shape(fields.at("shape")), offsets[0],
              offsets[1]};
  const int64_t bytes = byte_count(entry.shape, entry.dtype);
  if (bytes != entry.end - entry.begin)
    fail("{} of shape {} takes {} bytes, but it has {}", entry.dtype, entry.shape, bytes, entry.end - entry.begin);
  return entry;
} catch (const Error& error) {
  fail("tensor '{}': {}", name, error.what());
}

void restore_complex128(Header& header) {
  const std::string* list = header.find(kComplex128Key);
  if (!list) return;
  const State listed = json::parse(*list);
  std::unordered_set<std::string_view> names;
  for (const State& name : listed.as<State::List>()) names.insert(name.as<std::string>());
  for (Entry& entry : header.entries) {
    if (!names.contains(entry.name)) continue;
    if (entry.dtype != DType::Float64 || entry.shape.empty() || entry.shape.back() != 2)
      fail("tensor '{}' is marked as complex128, but holds no pairs of float64", entry.name);
    entry.dtype = DType::Complex128;
    entry.shape.pop_back();
  }
}

void check_coverage(const Header& header, const Source& source) {
  int64_t covered = 0;
  for (const std::size_t index : data_order(header.entries)) {
    const Entry& entry = header.entries[index];
    if (entry.begin != covered)
      fail("tensor '{}' starts at byte {} of the data, but the tensors before it end at {}", entry.name, entry.begin,
           covered);
    covered = entry.end;
  }
  const int64_t present = source.size - header.size;
  if (covered > present) fail("it is truncated: its tensors take {} bytes, and {} are there", covered, present);
  if (covered < present && source.is_whole_file) fail("{} bytes follow its last tensor", present - covered);
}

/// Not exposed: the mapping is private, so the engine may defer reads of it and write to it like any other memory.
class MappedBuffer final : public Buffer {
 public:
  MappedBuffer(std::byte* data, std::shared_ptr<const MappedFile> file) : Buffer(data), file_(std::move(file)) {}

 private:
  std::shared_ptr<const MappedFile> file_;
};

Tensor mapped_tensor(const Source& source, const Header& header, const Entry& entry) {
  const int64_t start = header.size + entry.begin;
  std::byte* const data = source.mapping->data() + start;
  if (entry.begin == entry.end || entry.dtype == DType::Bool || start % itemsize(real_dtype(entry.dtype)) != 0) {
    const auto copy = [data](void* destination, std::size_t size) { std::memcpy(destination, data, size); };
    return read_tensor({.read = copy, .size = entry.end - entry.begin}, entry.shape, entry.dtype);
  }
  auto value = make_ref<engine::Value>(native_dtype(entry.dtype), numel(entry.shape),
                                       make_ref<MappedBuffer>(data, source.mapping));
  return tensor_of(std::move(value), entry.shape, entry.dtype, kCpu);
}

}  // namespace

int64_t byte_count(const Shape& shape, DType dtype) {
  check_rank(shape);
  check_shape(shape);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(numel(shape), itemsize(dtype), &bytes)) fail("the shape {} is too large", shape);
  return bytes;
}

const std::string* Header::find(std::string_view key) const {
  const auto found = std::ranges::find(metadata, key, &Metadata::value_type::first);
  return found == metadata.end() ? nullptr : &found->second;
}

void write(const Sink& sink, NamedTensors tensors, Metadata metadata) {
  const Untraced untraced;
  // Python's other threads run while the sink writes.
  for (auto& [name, tensor] : tensors) tensor = held(tensor);

  // With the widest elements first, every tensor is aligned and no padding is needed, which the format forbids.
  const auto order =
      order_by(tensors, [](const auto& named) { return -static_cast<int>(itemsize(named.second.dtype())); });
  std::vector<Entry> entries(tensors.size());
  int64_t total = 0;
  for (const std::size_t index : order) {
    const auto& [name, tensor] = tensors[index];
    const int64_t bytes = byte_count(tensor.shape(), tensor.dtype());
    entries[index] = {name, tensor.dtype(), tensor.shape(), total, total + bytes};
    total += bytes;
  }
  const std::string header = print_header(entries, std::move(metadata));

  const std::uint64_t length = header.size();
  sink(&length, kLengthBytes);
  sink(header.data(), header.size());
  for (const std::size_t index : order) {
    const Entry& entry = entries[index];
    if (entry.begin == entry.end) continue;
    const Computed elements(contiguous(std::exchange(tensors[index].second, {}).cpu()));
    sink(elements.data(), entry.end - entry.begin);
  }
}

Header read_header(const Source& source) {
  const std::string text = read_header_text(source);
  const State members = json::parse(text);
  Header header;
  header.size = kLengthBytes + std::ssize(text);
  std::unordered_set<std::string_view> names;
  for (const auto& [key, fields] : members.as<State::Dict>()) {
    const auto& name = key.as<std::string>();
    if (!names.insert(name).second) fail("its header has '{}' twice", name);
    if (name != kMetadataKey) {
      header.entries.push_back(parse_entry(name, fields));
    } else if (!fields.is<State::None>()) {
      for (const auto& [field, value] : fields.as<State::Dict>())
        header.metadata.emplace_back(field.as<std::string>(), value.as<std::string>());
    }
  }
  check_coverage(header, source);
  restore_complex128(header);
  return header;
}

Tensors read_tensors(const Source& source, const Header& header) {
  Tensors tensors(header.entries.size());
  for (const std::size_t index : data_order(header.entries)) {
    const Entry& entry = header.entries[index];
    tensors[index] =
        source.mapping ? mapped_tensor(source, header, entry) : read_tensor(source, entry.shape, entry.dtype);
  }
  return tensors;
}

Tensor read_tensor(const Source& source, const Shape& shape, DType dtype) {
  const int64_t bytes = byte_count(shape, dtype);
  if (bytes > source.size) fail("it is truncated: a tensor takes {} bytes, and {} are there", bytes, source.size);
  Tensor tensor = uninitialized(shape, dtype, kCpu);
  if (bytes == 0) return tensor;
  const Computed elements(tensor);
  source.read(elements.data(), bytes);
  if (dtype == DType::Bool)  // kernels rely on a bool being 0 or 1
    for (std::byte& byte : std::span(elements.data(), bytes)) byte = std::min(byte, std::byte{1});
  return tensor;
}

}  // namespace treadle::safetensors
