#pragma once

#include <cstdint>
#include <vector>

// The subcommands of `treadle`. Each is a file with a plain function, which throws if it fails; `main.cpp` gives it a
// name and options.

namespace treadle::cli {

/// Lists the devices, and says why a type of device is absent.
void list_devices();

struct BenchOptions {
  std::vector<std::int64_t> sizes{50, 5000};
};
/// Times the product, determinant and eigenvalues of a matrix of each size, on each device.
void bench(const BenchOptions& options);

}  // namespace treadle::cli
