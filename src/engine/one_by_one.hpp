#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "core/buffer.hpp"
#include "ir/graph.hpp"
#include "treadle/error.hpp"

namespace treadle::engine {

/// Compiles and runs a graph of one primitive, with buffers as `Executable::run` takes them.
using RunPrimitive = std::function<void(ir::Graph graph, std::span<Ref<Buffer>* const> buffers)>;

/// The primitives that were needed and have not run, each with its error unless it only lacked an operand.
using Leftovers = std::map<ir::NodeId, std::optional<Error>>;

/// Runs what it can of `graph`, one primitive at a time, and frees each value after its last use. `buffers` has a place
/// for every node; an input's may be empty.
Leftovers run_one_by_one(const ir::Graph& graph, std::span<Ref<Buffer>* const> buffers, const RunPrimitive& run);

Error as_error(const std::exception& exception);

}  // namespace treadle::engine
