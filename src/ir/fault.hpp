#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/error.hpp"

// Errors that depend on data, which a device can only report later. See `Prim::Check`.

namespace treadle::ir {

/// The id, above 0, of a fault of the current op. `message` has one `{}`, for the offending value.
std::int64_t register_fault(ErrorKind kind, std::string_view message);

[[noreturn]] void raise_fault(std::int64_t id, std::int64_t value);
/// How often that has been called, for any device.
std::int64_t faults_raised();

/// The fault without its value.
Error describe_fault(std::int64_t id);

}  // namespace treadle::ir
