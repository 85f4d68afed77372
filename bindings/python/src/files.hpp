#pragma once

#include <string>

#include "binding.hpp"
#include "checkpoint/bytes.hpp"

namespace treadle::python {

/// From what `os.fsencode` gives.
inline std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }
/// As `os.fsdecode` gives it.
nb::object wrap_path(const std::string& path);

/// Over a binary file object of Python's, which must outlive them.
Sink python_sink(nb::handle file);
Source python_source(nb::handle file, int64_t size, bool is_whole_file);

}  // namespace treadle::python
