#include "program/program.hpp"

#include <set>

#include "command.hpp"
#include "core/fail.hpp"
#include "data/npy.hpp"
#include "treadle/modes.hpp"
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

void check_nothing_is_lost(const RunOptions& options) {
  std::error_code ignored;
  std::set<fs::path> taken{fs::canonical(options.model, ignored)};
  for (const std::string& output : options.outputs) {
    const fs::path path = fs::weakly_canonical(fs::absolute(output), ignored);
    if (!fs::is_other(output, ignored) && !path.empty() && !taken.insert(path).second)
      fail("the output '{}' would replace the model or another output", output);
  }
}

/// NumPy's defaults are float64 and int64, so a file need only have the right kind of number.
Tensor read_input(const std::string& path, const program::Port& port) {
  const Tensor given = data::read_npy(path);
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

void run(const RunOptions& options) {
  const NoGrad no_grad;
  const jit::Program program = jit::load(options.model, find_device(options.device));
  const program::Code& code = jit::code_of(program);
  check_count(code, "input", code.inputs, options.inputs, "give one .npy file for each");
  if (!options.outputs.empty()) check_count(code, "output", code.outputs, options.outputs, "give one -o for each");
  check_nothing_is_lost(options);

  Tensors inputs;
  for (const std::string& path : options.inputs) inputs.push_back(read_input(path, code.inputs[inputs.size()]));
  const Tensors outputs = program.run(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (options.outputs.empty()) {
      fmt::print("{}\n", to_string(outputs[i].detach()));
    } else {
      data::write_npy(options.outputs[i], outputs[i]);
    }
  }
}

const Command kRun("run", "Run a saved program on .npy files", [](CLI::App& command) {
  static RunOptions options;
  command.add_option("MODEL", options.model, "The file of a program")->required();
  command.add_option("INPUT", options.inputs, "A .npy file for each input, in order");
  command
      .add_option("-o,--output", options.outputs,
                  "A .npy file to write, once for each output; without, they are printed")
      ->allow_extra_args(false);
  command.add_option("--device", options.device,
                     "A device, or grpc://host:port; without, the type that it was traced on");
  command.callback([] { run(options); });
});

const Command kInspect("inspect", "Show the inputs, outputs, weights and ops of a saved program",
                       [](CLI::App& command) {
                         static std::string model;
                         command.add_option("MODEL", model, "The file of a program")->required();
                         command.callback([] { fmt::print("{}", to_string(jit::load(model, kCpu, {.mmap = true}))); });
                       });

}  // namespace
}  // namespace treadle::cli
