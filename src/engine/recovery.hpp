#pragma once

#include <optional>
#include <span>

#include "engine/backend.hpp"
#include "engine/value.hpp"

namespace treadle::engine {

/// How to record a stalled value again.
struct Recipe {
  /// `nodes` are the primitive and its further results.
  Recipe(std::span<const ir::Node> nodes, std::size_t result) : nodes(nodes.begin(), nodes.end()), result(result) {}
  ~Recipe();

  std::vector<ir::Node> nodes;
  /// Which of them the value is.
  std::size_t result;
  /// For each operand: its value, or null for a scalar; and the scalar or the view's offset.
  std::vector<Ref<Value>> operands;
  std::vector<ir::Word> arguments;
};

/// Runs a batch that did not fit in memory, or did not compile, one primitive at a time. A value that still lacks
/// memory gets a `Recipe`, and one that can never be computed a `Failure`. Returns the first lack of memory, or else
/// the first error.
std::optional<Error> salvage(Backend& backend, const ir::Graph& graph, std::span<const ir::Word> arguments,
                             std::span<const Ref<Value>> values);

}  // namespace treadle::engine
