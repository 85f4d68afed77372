#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "treadle/function.hpp"
#include "treadle/nn/module.hpp"

namespace treadle::jit {

namespace detail {
struct Access;
struct ProgramState;
}  // namespace detail

/// A model as a list of calls to ops, with its weights. It is tied to no device, and any number of threads may run it.
/// Copies are the same program.
class Program {
 public:
  /// Inputs are brought to the program's device, and the results return to the first input's.
  Tensors run(const Tensors& inputs) const;
  /// The same, by the names of the inputs, in any order. The outputs have their names too.
  nn::NamedTensors run_named(const nn::NamedTensors& inputs) const;
  /// For a program of one input and one output.
  Tensor forward(const Tensor& input) const;
  Tensor operator()(const Tensor& input) const { return forward(input); }

  Device device() const;
  /// Moves the weights. Existing handles to them, such as an optimizer's, stay valid. No thread may be running it.
  Program& to(Device device);

  /// The weights to train.
  Tensors parameters() const;
  nn::NamedTensors named_parameters() const;
  nn::NamedTensors named_buffers() const;

  /// Writes one safetensors file, atomically.
  void save(const std::filesystem::path& path) const;

 private:
  friend detail::Access;

  explicit Program(std::shared_ptr<detail::ProgramState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ProgramState> state_;
};

/// The inputs, outputs, weights and calls, for people.
std::string to_string(const Program& program);

struct LoadOptions {
  /// On the CPU, leaves the weights in the file, so that processes share their memory. While the program lives, that
  /// file may be replaced only by a rename: writing into it changes the weights, or ends the process with SIGBUS.
  bool mmap = false;
};

/// Reads a saved program, or an archive that PyTorch's `jit.trace` made. Without a `device`, the program goes to the
/// type of device that its weights were traced on, or to the CPU with a warning where that is missing.
Program load(const std::filesystem::path& path, std::optional<Device> device = {}, const LoadOptions& options = {});

struct TraceOptions {
  /// Replays the program, and fails unless it gives what the original gave.
  bool check_trace = true;
};

/// Records the ops that `function` calls on `examples`. Any other tensor that it uses becomes a weight.
Program trace(const Function& function, const Tensors& examples, const TraceOptions& options = {});
Program trace(nn::Module& module, const Tensor& example, const TraceOptions& options = {});

}  // namespace treadle::jit
