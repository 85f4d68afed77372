#include <unordered_map>

#include "checkpoint/format.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/records.hpp"
#include "core/fail.hpp"
#include "tensor/access.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle {
namespace checkpoint {
namespace {

using json::tagged;

/// Describes state in JSON, and collects its tensors under the paths of keys that lead to them.
class Encoder {
 public:
  Tensors tensors;
  std::vector<std::string> paths;

  State encode(const State& state) {
    if (state.label().empty()) return encode_value(state);
    State::Dict object{{"label", state.label()}};
    object.emplace_back("value", encode_value(state));
    return object;
  }

 private:
  State encode_value(const State& state) {
    if (state.is<State::List>()) return encode_list(state.as<State::List>());
    if (state.is<State::Dict>()) return encode_dict(state.as<State::Dict>());
    if (state.is<Tensor>()) return tagged("tensor", collect(state.as<Tensor>()));
    if (state.is<State::Bytes>()) {
      const std::string& bytes = state.as<State::Bytes>().data;
      return tagged("bytes", collect(from_host(bytes.data(), {std::ssize(bytes)}, DType::UInt8)));
    }
    if (state.is<DType>()) return tagged("dtype", std::string(to_string(state.as<DType>())));
    if (state.is<Device>()) return tagged("device", to_string(state.as<Device>()));
    if (state.is<double>()) return json::from_float(state.as<double>());
    return state;
  }

  State encode_list(const State::List& items) {
    State::List encoded;
    for (const State& item : items) encoded.push_back(encode_under(std::to_string(encoded.size()), item));
    return encoded;
  }

  State encode_dict(const State::Dict& items) {
    State::List alternating;
    for (const auto& [key, value] : items) {
      const int64_t number = key.is<int64_t>() ? key.as<int64_t>() : std::ssize(alternating) / 2;
      const std::string name = key.is<std::string>() ? key.as<std::string>() : std::to_string(number);
      alternating.push_back(encode_under(name + ".key", key));
      alternating.push_back(encode_under(name, value));
    }
    return tagged("dict", std::move(alternating));
  }

  State encode_under(const std::string& key, const State& state) {
    if (depth_ == kMaxNesting) fail(ErrorKind::Value, "the state is nested more than {} deep", kMaxNesting);
    const std::size_t length = path_.size();
    if (depth_++ > 0) path_ += '.';
    path_ += key;
    State encoded = encode(state);
    path_.resize(length);
    --depth_;
    return encoded;
  }

  std::size_t collect(const Tensor& tensor) {
    const auto [place, is_new] = indices_.try_emplace(&header_of(tensor), tensors.size());
    if (is_new) {
      tensors.push_back(tensor);
      paths.push_back(depth_ == 0 ? "tensor" : path_);
    }
    return place->second;
  }

  std::unordered_map<const void*, std::size_t> indices_;
  std::string path_;
  int depth_ = 0;
};

}  // namespace

void write(const State& state, const Sink& sink) try {
  Encoder encoder;
  State tree = encoder.encode(state);

  auto [entries, records] = make_records(encoder.tensors, encoder.paths, /*with_devices=*/true);

  State::Dict description;
  description.emplace_back("tensors", std::move(records));
  description.emplace_back("state", std::move(tree));
  safetensors::Metadata metadata;
  metadata.emplace_back("format", "pt");  // Hugging Face's loaders ask for it
  metadata.emplace_back(kVersionKey, std::to_string(kVersion));
  metadata.emplace_back(kStateKey, json::print(std::move(description)));
  safetensors::write(sink, std::move(entries), std::move(metadata));
} catch (const Error& error) {
  // Not an `OpCall`, since a sink may run its user's code.
  fail(error.kind(), "save: {}", error.what());
}

}  // namespace checkpoint

void save(const State& state, const std::string& path) {
  replace_file(path, [&](const Sink& sink) { checkpoint::write(state, sink); });
}

void save(const State& state, std::ostream& stream) { checkpoint::write(state, stream_sink(stream)); }

}  // namespace treadle
