#pragma once

#include "engine/backend.hpp"

namespace treadle::engine {

struct Compiled {
  std::unique_ptr<Executable> executable;
  int64_t kernels = 0;
};

/// Binds the sizes of `graph` to the plan for its structure, which is made if it is new. Call it with a batch locked.
Compiled compile(Backend& backend, ir::Graph graph);

}  // namespace treadle::engine
