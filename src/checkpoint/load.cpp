#include <bit>
#include <unordered_map>

#include "checkpoint/format.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/safetensors.hpp"
#include "checkpoint/sharing.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace checkpoint {
namespace {

DType parse_dtype(const std::string& name) {
  for (int code = 0; code < kDTypeCount; ++code)
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  fail("Treadle has no dtype {}", name);
}

/// Rebuilds state from its description and the tensors of a file's entries.
class Decoder {
 public:
  Decoder(const safetensors::Header& header, Tensors entries, const State& records, const Placement& place)
      : records_(records.as<State::List>()), tensors_(records_.size()), place_(place) {
    for (std::size_t index = 0; index < entries.size(); ++index)
      entries_[header.entries[index].name].tensor = std::move(entries[index]);
  }

  State decode(const State& node) {
    if (node.is<State::List>()) {
      State::List items;
      for (const State& item : node.as<State::List>()) items.push_back(decode(item));
      return items;
    }
    if (!node.is<State::Dict>()) return node;
    if (const State* label = node.find("label")) return decode(node.at("value")).labelled(label->as<std::string>());
    if (const State* items = node.find("dict")) return decode_dict(items->as<State::List>());
    if (const State* index = node.find("tensor")) return tensor(*index);
    if (const State* index = node.find("bytes")) return bytes(*index);
    if (const State* name = node.find("dtype")) return parse_dtype(name->as<std::string>());
    if (const State* name = node.find("device")) return Device(name->as<std::string>());
    if (const State* bits = node.find("float")) return std::bit_cast<double>(bits->as<int64_t>());
    fail("its state has a value of an unknown kind");
  }

 private:
  struct Entry {
    Tensor tensor;
    bool is_taken = false;
  };

  State decode_dict(const State::List& alternating) {
    if (alternating.size() % 2 != 0) fail("a dict has a key without a value");
    State::Dict items;
    for (std::size_t i = 0; i < alternating.size(); i += 2)
      items.emplace_back(decode(alternating[i]), decode(alternating[i + 1]));
    return items;
  }

  const State& record(const State& index) const {
    const int64_t position = index.as<int64_t>();
    if (position < 0 || position >= std::ssize(records_))
      fail("its state refers to tensor {} of {}", position, records_.size());
    return records_[position];
  }

  Entry& entry(const State& record) {
    const auto& name = record.at("entry").as<std::string>();
    const auto found = entries_.find(name);
    if (found == entries_.end()) fail("its state refers to the tensor '{}', which is missing", name);
    return found->second;
  }

  /// Bytes are copied out, so an entry serves once: that bounds them by the size of the file.
  State bytes(const State& index) {
    Entry& source = entry(record(index));
    if (std::exchange(source.is_taken, true) || source.tensor.dtype() != DType::UInt8)
      fail("its bytes have no uint8 tensor of their own");
    State::Bytes bytes{std::string(source.tensor.numel(), '\0')};
    source.tensor.read(bytes.data.data(), DType::UInt8);
    return bytes;
  }

  State tensor(const State& index) {
    const State& fields = record(index);
    Tensor& tensor = tensors_[index.as<int64_t>()];
    if (tensor.defined()) return tensor;

    Entry& source = entry(fields);
    if (!std::exchange(source.is_taken, true)) {
      const State* device = fields.find("device");
      source.tensor = place_(source.tensor, device ? device->as<std::string>() : "cpu");
    }
    if (const State* shape = fields.find("shape"))
      tensor = checked_view(source.tensor, {json::to_shape(*shape), json::to_shape(fields.at("strides")),
                                            fields.at("offset").as<int64_t>()});
    else
      tensor = source.tensor.detach();
    if (const State* requires_grad = fields.find("requires_grad")) tensor.requires_grad_(requires_grad->as<bool>());
    return tensor;
  }

  const State::List& records_;
  Tensors tensors_;
  std::unordered_map<std::string_view, Entry> entries_;
  const Placement& place_;
};

State read_plain(const Source& source, const safetensors::Header& header, const Placement& place) {
  Tensors tensors = safetensors::read_tensors(source, header);
  State::Dict items;
  for (std::size_t index = 0; index < tensors.size(); ++index)
    items.emplace_back(header.entries[index].name, place(std::exchange(tensors[index], {}), "cpu"));
  return items;
}

State read_state(const Source& source, const Placement& place) {
  const safetensors::Header header = safetensors::read_header(source);
  const std::string* version = header.find(kVersionKey);
  const std::string* text = header.find(kStateKey);
  if (!version && !text) return read_plain(source, header, place);
  if (version && *version != std::to_string(kVersion))
    fail("it is a checkpoint of version {}, and this Treadle reads version {}; a newer Treadle may read it", *version,
         kVersion);
  if (!version || !text) fail("its metadata lacks '{}'", version ? kStateKey : kVersionKey);

  const State description = json::parse(*text);
  return Decoder(header, safetensors::read_tensors(source, header), description.at("tensors"), place)
      .decode(description.at("state"));
}

Placement place_on(std::optional<Device> device) {
  return [device](const Tensor& tensor, const std::string& origin) {
    return tensor.to(device ? *device : Device(origin));
  };
}

}  // namespace

State read(const Source& source, const std::string& name, const Placement& place) {
  try {
    return read_state(source, place);
  } catch (const Error& error) {
    const bool is_about_the_machine = error.kind() == ErrorKind::OutOfMemory || error.kind() == ErrorKind::Io;
    fail(is_about_the_machine ? error.kind() : ErrorKind::Runtime, "load: {}: {}", name, error.what());
  }
}

}  // namespace checkpoint

State load(const std::string& path, std::optional<Device> device) {
  return checkpoint::read(file_source(path), fmt::format("'{}'", path), checkpoint::place_on(device));
}

State load(std::istream& stream, std::optional<Device> device) {
  return checkpoint::read(stream_source(stream), "the stream", checkpoint::place_on(device));
}

}  // namespace treadle
