#include "program/program.hpp"

#include <charconv>
#include <set>

#include "command.hpp"
#include "core/fail.hpp"
#include "core/warning.hpp"
#include "data/npy.hpp"
#include "treadle/modes.hpp"
#include "treadle/onnx.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/remote.hpp"

// The commands that read the file of a program.

namespace treadle::cli {
namespace {

namespace fs = std::filesystem;

struct RunOptions {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::optional<std::string> device;
};

void check_count(const program::Code& code, const char* kind, const std::vector<program::Port>& ports,
                 const std::vector<std::string>& paths, const char* remedy) {
  if (paths.size() == ports.size()) return;
  std::string names;
  for (const program::Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
  fail("{} has {} {}{} ({}), but the command names {}; {}", code.name, ports.size(), kind, ports.size() == 1 ? "" : "s",
       names, paths.size(), remedy);
}

void check_nothing_is_lost(const std::string& model, const std::vector<std::string>& outputs) {
  std::error_code ignored;
  std::set<fs::path> taken{fs::canonical(model, ignored)};
  for (const std::string& output : outputs) {
    if (output.empty()) continue;
    const fs::path path = fs::weakly_canonical(fs::absolute(output), ignored);
    if (!fs::is_other(output, ignored) && !path.empty() && !taken.insert(path).second)
      fail("the output '{}' would replace the model or another output", output);
  }
}

/// NumPy's defaults are float64 and int64, so a file need only have the right kind of number.
Tensor read_input(const std::string& path, const program::Port& port) {
  const Tensor given = data::read_npy(path);
  if (!port.is_known) return given.dtype() == DType::Float64 ? given.to(DType::Float32) : given;
  if (kind_of(given.dtype()) != kind_of(port.dtype)) {
    fail("'{}' holds {}, but the input '{}' must be {}; convert it with astype", path, given.dtype(), port.name,
         port.dtype);
  }
  Tensor input = given.to(port.dtype);
  if (is_integral(port.dtype) && !equal(input.to(DType::Int64), given.to(DType::Int64)))
    fail("'{}' has numbers that the {} input '{}' cannot hold", path, port.dtype, port.name);
  return input;
}

/// A server's address stands for its first accelerator, or else for its CPU.
std::optional<Device> find_device(const std::optional<std::string>& name) {
  if (!name) return std::nullopt;
  if (name->find("://") == std::string::npos) return Device(*name);
  const std::vector<Device> served = remote::connect(*name);
  return served.at(served.size() > 1 ? 1 : 0);
}

/// Of "NAME=FILE", unless that is a file itself.
std::optional<std::pair<std::string, std::string>> split_name(const std::string& text) {
  const std::size_t sign = text.find('=');
  std::error_code ignored;
  if (sign == std::string::npos || text.find('/') < sign || fs::exists(text, ignored)) return std::nullopt;
  return std::pair(text.substr(0, sign), text.substr(sign + 1));
}

/// Each is "NAME=FILE", or a file for the input at its position.
Tensors read_inputs(const program::Code& code, const std::vector<std::string>& given) {
  const bool has_names = std::ranges::any_of(given, [](const auto& text) { return split_name(text).has_value(); });
  if (!has_names) check_count(code, "input", code.inputs, given, "give one .npy file for each");
  std::vector<std::string> names;
  std::vector<std::string> paths;
  for (const std::string& text : given) {
    const auto named = split_name(text);
    names.push_back(named ? named->first : (names.size() < code.inputs.size() ? code.inputs[names.size()].name : text));
    paths.push_back(named ? named->second : text);
    const std::string stem = fs::path(text).stem();
    if (!named && stem != names.back() && std::ranges::count(code.inputs, stem, &program::Port::name) > 0)
      warn(fmt::format("'{}' is taken for the input '{}'; write {}={} if that is meant", text, names.back(), stem,
                       text));
  }
  Tensors inputs(code.inputs.size());
  // A file may give several inputs one name.
  const std::vector<std::size_t> places = has_names ? jit::places_of_inputs(code, names) : std::vector<std::size_t>();
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::size_t place = has_names ? places[i] : i;
    inputs[place] = read_input(paths[i], code.inputs[place]);
  }
  return inputs;
}

/// The file of each output; empty for one that is not wanted.
std::vector<std::string> output_paths(const program::Code& code, const std::vector<std::string>& given) {
  std::vector<std::string> paths(code.outputs.size());
  std::size_t named_count = 0;
  for (const std::string& text : given) {
    const auto named = split_name(text);
    const auto port = std::ranges::find(code.outputs, named ? named->first : "", &program::Port::name);
    if (!named || port == code.outputs.end()) continue;
    if (!std::exchange(paths[port - code.outputs.begin()], named->second).empty())
      fail("the output '{}' is given twice", port->name);
    ++named_count;
  }
  if (named_count == given.size()) return paths;
  if (named_count > 0) fail("give the name of an output with every -o, or with none");
  check_count(code, "output", code.outputs, given, "give one -o for each, or -o NAME=FILE for some");
  return given;
}

void run(const RunOptions& options) {
  const NoGrad no_grad;
  const jit::Program program = jit::load(options.model, find_device(options.device));
  const program::Code& code = jit::code_of(program);
  const std::vector<std::string> paths = output_paths(code, options.outputs);
  check_nothing_is_lost(options.model, paths);
  const Tensors outputs = program.run(read_inputs(code, options.inputs));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (options.outputs.empty()) fmt::print("{}\n", to_string(outputs[i].detach()));
    if (!paths[i].empty()) data::write_npy(paths[i], outputs[i]);
  }
}

struct ExportOptions {
  std::string model;
  std::vector<std::string> examples;
  std::string output;
  std::vector<std::string> axes;
  int opset = onnx::Options().opset;
};

/// From "NAME:DIM" or "NAME:DIM=LABEL".
void add_axis(std::string_view text, onnx::Options& options) {
  const std::string_view axis = text.substr(0, text.find('='));
  const std::size_t colon = axis.rfind(':');
  int64_t dim = 0;
  const auto [end, error] = std::from_chars(axis.data() + (colon + 1), axis.data() + axis.size(), dim);
  if (colon == std::string_view::npos || error != std::errc() || end != axis.data() + axis.size())
    fail("--dynamic takes NAME:DIM or NAME:DIM=LABEL, not '{}'", text);
  options.dynamic_axes[std::string(axis.substr(0, colon))][dim] = text.substr(std::min(axis.size() + 1, text.size()));
}

void export_model(const ExportOptions& given) {
  check_nothing_is_lost(given.model, {given.output});
  const jit::Program program = jit::load(given.model, kCpu);
  onnx::Options options{.opset = given.opset};
  if (!given.examples.empty()) options.examples = read_inputs(jit::code_of(program), given.examples);
  for (const std::string& axis : given.axes) add_axis(axis, options);
  onnx::save(program, given.output, options);
}

const Command kRun("run", "Run a saved program on .npy files", [](CLI::App& command) {
  static RunOptions options;
  command.add_option("MODEL", options.model, "The file of a program")->required();
  command.add_option("INPUT", options.inputs, "A .npy file for each input: as NAME=FILE, or in order");
  command
      .add_option("-o,--output", options.outputs,
                  "A .npy file to write: as NAME=FILE, or once for each output; without, they are printed")
      ->allow_extra_args(false);
  command.add_option("--device", options.device,
                     "A device, or grpc://host:port; without, the type that it was traced on");
  command.callback([] { run(options); });
});

const Command kExport("export", "Write a saved program as ONNX", [](CLI::App& command) {
  static ExportOptions options;
  command.add_option("MODEL", options.model, "The file of a program")->required();
  command.add_option("INPUT", options.examples, "Examples, as for run; without, the shapes that it was traced with");
  command.add_option("-o,--output", options.output, "The .onnx file to write")->required();
  command.add_option("--dynamic", options.axes, "NAME:DIM or NAME:DIM=LABEL, once for each size that may vary")
      ->allow_extra_args(false);
  command.add_option("--opset", options.opset, "The version of ONNX's operators")->capture_default_str();
  command.callback([] { export_model(options); });
});

const Command kInspect("inspect", "Show the inputs, outputs, weights and ops of a saved program",
                       [](CLI::App& command) {
                         static std::string model;
                         command.add_option("MODEL", model, "The file of a program")->required();
                         command.callback([] { fmt::print("{}", inspect(jit::load(model, kCpu, {.mmap = true}))); });
                       });

}  // namespace
}  // namespace treadle::cli
