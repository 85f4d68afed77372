#pragma once

#include <span>

#include "engine/backend.hpp"
#include "engine/value.hpp"

// What tensors ask of the engine. Every device here has been resolved.

namespace treadle::engine {

struct ResultType {
  const Shape* shape;
  DType dtype;
};

/// Adds a primitive to this thread's batch for `device`, and sets one pending value for each of `types`.
void record(Device device, ir::Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
            const ir::Attributes& attributes, Ref<Value>* results);

/// Tells the engine that `storage` goes from one value to another, so that it can go back if `after` fails.
void note_overwrite(Device device, const void* storage, Value& before, const Value& after);

/// Runs the batch that `value` is pending in, if any.
Buffer& materialize(const Value& value);

/// Runs an `Update` or a `Put` now, in the memory of its base, which is exposed and so cannot be replaced.
void update_in_place(Device device, ir::Prim prim, std::span<const Source> sources,
                     const ir::Attributes& attributes = {});

/// Runs this thread's batch for `device`.
void flush(Device device);

[[noreturn]] void raise_failure(const Value& value);

}  // namespace treadle::engine
