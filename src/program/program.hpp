#pragma once

#include "checkpoint/bytes.hpp"
#include "program/replay.hpp"
#include "treadle/jit.hpp"

namespace treadle::jit {

struct detail::ProgramState {
  program::Replay replay;
  /// Where it runs if it has no weights; if it has, it runs where they are. Tensors that it makes go there too.
  Device device;
  /// The type of device that it was traced on, and that its file loads to by default. None for a remote one.
  std::optional<DeviceType> origin;
  /// The code takes gradients itself, so it needs the tape whatever the caller's mode.
  bool differentiates = false;
  /// The file that its weights may still lie in.
  std::shared_ptr<const MappedFile> file{};
};

/// What `Program` keeps from its users.
struct detail::Access {
  static ProgramState& state(const Program& program) { return *program.state_; }
  static Program program(ProgramState state) { return Program(std::make_shared<ProgramState>(std::move(state))); }
};

inline detail::ProgramState& state_of(const Program& program) { return detail::Access::state(program); }
inline Program program_with(detail::ProgramState state) { return detail::Access::program(std::move(state)); }

/// `code` names no device. Its weights are shared where they are on `device` already, and copied otherwise.
Program make_program(program::Code code, Device device);

/// Copies of those `tensors` that are not on `device`. What shared elements before still does.
Tensors moved_together(const Tensors& tensors, Device device);

/// Sets the device of new tensors for a scope.
class DefaultDevice {
 public:
  explicit DefaultDevice(Device device);
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;
  ~DefaultDevice();

 private:
  Device outer_;
};

/// Fails unless `inputs` have the number, the dtypes and the ranks that `code` takes on `device`.
void check_inputs(const program::Code& code, const Tensors& inputs, Device device);
/// The position of each of `names` among the inputs. Fails unless they name each input once.
std::vector<std::size_t> places_of_inputs(const program::Code& code, const std::vector<std::string>& names);

/// As `to_string`, and marks the sizes that may change, which takes several runs on the meta device.
std::string inspect(const Program& program);

Tensors weights_of(const program::Code& code);
/// The calls, one on a line and indented.
std::string show_code(const program::Code& code);

inline const program::Code& code_of(const Program& program) { return state_of(program).replay.code(); }

}  // namespace treadle::jit
