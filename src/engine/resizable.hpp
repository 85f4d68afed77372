#pragma once

#include <vector>

#include "engine/backend.hpp"

namespace treadle::engine {

/// An executable that can follow a change in the sizes of a few nodes, as from one token to the next.
class Resizable : public Executable {
 public:
  /// The caller gives the nodes their new sizes here, and changes nothing else.
  virtual ir::Graph& graph() = 0;
  /// `plan` is the one that it was compiled from. If this fails, the executable is of no more use.
  virtual bool resize(const compiler::Plan& plan, const std::vector<bool>& is_changed) = 0;
};

}  // namespace treadle::engine
