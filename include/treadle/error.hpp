#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace treadle {

/// Each kind becomes the Python exception that PyTorch raises in the same case.
enum class ErrorKind : std::uint8_t {
  Runtime,
  Index,
  Value,
  Type,
  NotImplemented,
  OutOfMemory,
  LinAlg,
  FileNotFound,
  Io,
  Connection,
  Interrupted,
};

/// All that Treadle throws, besides the standard library's `std::bad_alloc`. The message starts with the name of the op
/// that failed.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace treadle
