#pragma once

#include <span>

#include "engine/backend.hpp"
#include "engine/flush_cause.hpp"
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

/// The current op gives a storage another value in place of `before`, and so can no longer be refused.
void note_write(const Value& before);

/// Computes `value`, if it is pending. Throws if it cannot be computed, or is known to depend on a failed check.
Buffer& materialize(const Value& value);

/// Runs an `Update` or a `Scatter` now, in the memory of its base, which is exposed and so cannot be replaced.
void update_in_place(Device device, ir::Prim prim, std::span<const Source> sources,
                     const ir::Attributes& attributes = {});

/// Runs this thread's batch for `device`, or all of its batches. What cannot be computed raises when it is used.
void flush(Device device, FlushCause cause = FlushCause::Step);
void flush_all(FlushCause cause);
/// Runs every thread's batches, and waits for their devices.
void synchronize_all(FlushCause cause);

/// For the end of a process whose other threads may still compute, while the libraries that they use are torn down.
/// Gives their running batches some seconds to finish, and lets no other start.
void halt_other_threads();

/// `Backend::upload` and `Backend::download`, where the profiler sees them.
Ref<Buffer> upload(Device device, const void* source, DType dtype, int64_t count);
void download(Device device, void* destination, const Buffer& source, std::size_t offset, std::size_t bytes);

/// Sets this thread's default device, and its current one of a type, with no check that could throw.
void set_devices(Device default_device, Device current);

/// Whether this thread is recording a round of a loop that a device may repeat.
bool is_in_round();

class Marker;
/// Issues the pending work of `device`, and marks its end.
std::unique_ptr<Marker> mark(Device device);
/// The device must not repeat that round, if there is one. `obstacle` completes "the body ...".
void refuse_round(std::string_view obstacle);

[[noreturn]] void raise_failure(const Value& value);

}  // namespace treadle::engine
