#include "program/file.hpp"

#include "checkpoint/json.hpp"
#include "checkpoint/records.hpp"
#include "core/fail.hpp"
#include "core/warning.hpp"
#include "engine/engine.hpp"
#include "program/torchscript/archive.hpp"
#include "tensor/access.hpp"

namespace treadle::program {
namespace {

using checkpoint::kProgramVersionKey;

constexpr std::string_view kProgramKey = "treadle.program";

State read_description(const safetensors::Header& header) {
  const std::string* version = header.find(kProgramVersionKey);
  const std::string* text = header.find(kProgramKey);
  if (!version && !text)
    fail("it holds tensors but no program; read it with treadle.load, or save what jit.trace gives");
  if (version && *version != "1" && *version != std::to_string(kFileVersion)) {
    fail("it is a program of version {}, and this Treadle reads versions 1 to {}; a newer Treadle may read it",
         *version, kFileVersion);
  }
  if (!version || !text) fail("its metadata lacks '{}'", version ? kProgramKey : kProgramVersionKey);
  return json::parse(*text);
}

/// A type that this build does not know is one that is missing.
std::optional<DeviceType> decode_origin(const State& name) {
  for (const DeviceType type : {DeviceType::Cpu, DeviceType::Cuda, DeviceType::Xla}) {
    if (!name.is<State::None>() && to_string(type) == name.as<std::string>()) return type;
  }
  return std::nullopt;
}

Device default_device_for(const State& origin, const std::string& name) {
  if (origin.is<State::None>()) return kCpu;
  const std::optional<DeviceType> type = decode_origin(origin);
  if (type && device_count(*type) > 0) return *type;
  warn(fmt::format("jit.load: {} was traced on {}, which is not available, so it runs on the CPU{}", name,
                   origin.as<std::string>(), type ? ": " + why_unavailable(*type) : ""));
  return kCpu;
}

jit::Program read_torchscript(const Source& source, const std::string& name, std::optional<Device> wanted) {
  std::string bytes(source.size, '\0');
  source.read(bytes.data(), bytes.size());
  auto [code, origin] = torchscript::read(bytes);
  jit::Program program = jit::make_program(std::move(code), wanted ? *wanted : default_device_for(origin, name));
  state_of(program).origin = decode_origin(origin);
  return program;
}

/// Up to `count` of the first bytes, which `source` then gives again.
std::string peek(Source& source, std::size_t count) {
  std::string start(std::min<std::size_t>(count, std::max<int64_t>(source.size, 0)), '\0');
  source.read(start.data(), start.size());
  source.read = [read = source.read, unread = std::make_shared<std::string>(start)](void* data, std::size_t size) {
    const std::size_t copied = unread->copy(static_cast<char*>(data), size);
    unread->erase(0, copied);
    if (size > copied) read(static_cast<char*>(data) + copied, size - copied);
  };
  return start;
}

/// The length of a safetensors header may start with the same four bytes, but goes on with zeros.
bool is_zip(std::string_view start) {
  return start.starts_with("PK\3\4") && start.find_first_not_of('\0', 4) != std::string_view::npos;
}

jit::Program read_program(const Source& source, const std::string& name, std::optional<Device> wanted) {
  const safetensors::Header header = safetensors::read_header(source);
  const State description = read_description(header);
  Code code = decode(description.at("code"));
  if (*header.find(kProgramVersionKey) == "1") migrate_from_format_1(code);
  const auto& weights = description.at("weights").as<State::List>();
  if (weights.size() != code.weights.size())
    fail("its code has {} weights, but it lists tensors for {}", code.weights.size(), weights.size());

  const Device device = engine::resolve(wanted ? *wanted : default_device_for(description.at("device"), name));
  const checkpoint::Placement place = [&](const Tensor& tensor, const std::string& /*origin*/) {
    return tensor.to(device);
  };
  checkpoint::RecordReader records(source, header, description.at("tensors"), place);
  for (std::size_t i = 0; i < weights.size(); ++i) code.weights[i].tensor = records.tensor(weights[i].as<int64_t>());

  jit::Program program = jit::make_program(std::move(code), device);
  state_of(program).origin = decode_origin(description.at("device"));
  if (device.is_cpu()) state_of(program).file = source.mapping;
  return program;
}

}  // namespace

void write(const jit::Program& program, const Sink& sink) try {
  const jit::detail::ProgramState& state = state_of(program);
  const Code& code = jit::code_of(program);
  if (state.file && program.device().is_cpu()) state.file->check_intact();
  State encoded = encode(code);
  decode(encoded);  // what could not be read back is not written

  Tensors tensors;
  std::vector<std::string> names;
  State::List weights;
  std::unordered_map<const void*, std::size_t> indices;
  for (const Weight& weight : code.weights) {
    const auto [place, is_new] = indices.try_emplace(&header_of(weight.tensor), tensors.size());
    weights.emplace_back(place->second);
    if (!is_new) continue;
    tensors.push_back(weight.tensor);
    names.push_back(weight.name);
  }
  auto [entries, records] = checkpoint::make_records(tensors, names, /*with_devices=*/false);

  State::Dict description{{"device", state.origin ? State(std::string(to_string(*state.origin))) : State()}};
  description.emplace_back("tensors", std::move(records));
  description.emplace_back("weights", std::move(weights));
  description.emplace_back("code", std::move(encoded));
  safetensors::Metadata metadata{{"format", "pt"}};
  metadata.emplace_back(kProgramVersionKey, std::to_string(kFileVersion));
  metadata.emplace_back(kProgramKey, json::print(std::move(description)));
  safetensors::write(sink, std::move(entries), std::move(metadata));
} catch (const Error& error) {
  fail(error.kind(), "jit.save: {}", error.what());
}

jit::Program read(const Source& source, const std::string& name, std::optional<Device> device) {
  try {
    Source whole = source;
    return is_zip(peek(whole, 8)) ? read_torchscript(whole, name, device) : read_program(whole, name, device);
  } catch (const Error& error) {
    checkpoint::fail_to_load("jit.load", name, error);
  }
}

}  // namespace treadle::program

namespace treadle::jit {

void Program::save(const std::filesystem::path& path) const {
  replace_file(path.string(), [&](const Sink& sink) { program::write(*this, sink); });
}

Program load(const std::filesystem::path& path, std::optional<Device> device, const LoadOptions& options) {
  const Source source = options.mmap ? mapped_source(path.string()) : file_source(path.string());
  return program::read(source, fmt::format("'{}'", path.string()), device);
}

}  // namespace treadle::jit
