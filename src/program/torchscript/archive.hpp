#pragma once

#include <string_view>

#include "program/code.hpp"

// What PyTorch's `jit.trace(...).save` writes, as a program. Its code is parsed, and never executed.

namespace treadle::torchscript {

struct Archive {
  /// With its weights on the CPU.
  program::Code code;
  /// The type of device that they were saved from.
  std::string origin;
};

/// Trusts nothing in `bytes`.
Archive read(std::string_view bytes);

}  // namespace treadle::torchscript
