#pragma once

#include <optional>
#include <vector>

#include "program/code.hpp"

namespace treadle::program {

/// Which sizes of a program's inputs may change, as far as trying other sizes on the meta device shows.
struct FreeSizes {
  static constexpr int64_t kFixed = -1;
  /// A size of an output that changes with those of the inputs, but is none of them.
  static constexpr int64_t kDerived = -2;

  /// For each dimension of each port: one of the above, or the number of a free size. Equal ones change together.
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
};

/// Only the dtypes and shapes of `examples` matter. Nothing for code that reads elements, or loops.
std::optional<FreeSizes> find_free_sizes(const Code& code, const Tensors& examples);
/// From the shapes that it was traced with.
std::optional<FreeSizes> find_free_sizes(const Code& code);

/// Puts the default generator back as it was.
class KeptRandomState {
 public:
  KeptRandomState() = default;
  KeptRandomState(const KeptRandomState&) = delete;
  KeptRandomState& operator=(const KeptRandomState&) = delete;
  ~KeptRandomState() { default_generator().set_state(state_); }

 private:
  Generator::State state_ = default_generator().state();
};

}  // namespace treadle::program
