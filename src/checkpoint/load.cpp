#include "checkpoint/format.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/records.hpp"
#include "core/fail.hpp"

namespace treadle {
namespace checkpoint {
namespace {

/// Rebuilds state from its description and the tensors of a file's entries.
class Decoder {
 public:
  explicit Decoder(RecordReader records) : records_(std::move(records)) {}

  State decode(const State& node) {
    if (node.is<State::List>()) {
      State::List items;
      for (const State& item : node.as<State::List>()) items.push_back(decode(item));
      return items;
    }
    if (!node.is<State::Dict>()) return node;
    if (const State* label = node.find("label")) return decode(node.at("value")).labelled(label->as<std::string>());
    if (const State* items = node.find("dict")) return decode_dict(items->as<State::List>());
    if (const State* index = node.find("tensor")) return records_.tensor(index->as<int64_t>());
    if (const State* index = node.find("bytes")) return records_.bytes(index->as<int64_t>());
    if (const State* name = node.find("dtype")) return json::to_dtype(*name);
    if (const State* name = node.find("device")) return Device(name->as<std::string>());
    if (node.find("float")) return json::to_float(node);
    fail("its state has a value of an unknown kind");
  }

 private:
  State decode_dict(const State::List& alternating) {
    if (alternating.size() % 2 != 0) fail("a dict has a key without a value");
    State::Dict items;
    for (std::size_t i = 0; i < alternating.size(); i += 2)
      items.emplace_back(decode(alternating[i]), decode(alternating[i + 1]));
    return items;
  }

  RecordReader records_;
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
  if (header.find(kProgramVersionKey)) fail("it holds a traced program, and not a checkpoint; read it with jit.load");
  const std::string* version = header.find(kVersionKey);
  const std::string* text = header.find(kStateKey);
  if (!version && !text) return read_plain(source, header, place);
  if (version && *version != std::to_string(kVersion))
    fail("it is a checkpoint of version {}, and this Treadle reads version {}; a newer Treadle may read it", *version,
         kVersion);
  if (!version || !text) fail("its metadata lacks '{}'", version ? kStateKey : kVersionKey);

  const State description = json::parse(*text);
  return Decoder(RecordReader(source, header, description.at("tensors"), place)).decode(description.at("state"));
}

Placement place_on(std::optional<Device> device) {
  return [device](const Tensor& tensor, const std::string& origin) {
    return tensor.to(device ? *device : Device(origin));
  };
}

}  // namespace

void fail_to_load(std::string_view op, const std::string& name, const Error& cause) {
  using enum ErrorKind;
  const ErrorKind kind = cause.kind();
  const bool is_about_the_machine = kind == OutOfMemory || kind == Io || kind == Connection || kind == Interrupted;
  fail(is_about_the_machine ? kind : Runtime, "{}: {}: {}", op, name, cause.what());
}

State read(const Source& source, const std::string& name, const Placement& place) {
  try {
    return read_state(source, place);
  } catch (const Error& error) {
    fail_to_load("load", name, error);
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
