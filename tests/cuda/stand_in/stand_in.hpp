#pragma once

#include <cuda.h>
#include <library_types.h>

#include <functional>
#include <vector>

#include "launch.hpp"
#include "treadle/dtype.hpp"

// A stand-in for the NVIDIA driver and libraries, which lets the tests run the CUDA back end where there is no GPU.
//
// The real NVRTC compiles each generated kernel, and its output is dropped. The host's compiler then compiles the same
// source, and that is run, a fiber for each thread. Libraries are plain loops or LAPACK. Work runs as late as CUDA
// allows, new memory is NaN, and a misuse of the API aborts.
//
// It shows that kernels compile and compute the right values, and that the host code keeps the API's rules as they
// are read here. It shows nothing about a real driver, the real libraries, the GPU's memory model, or speed.

namespace stand_in {

[[noreturn]] void misuse(const char* what);

inline void require(bool condition, const char* what) {
  if (!condition) misuse(what);
}

/// Puts `work` on a stream, or into the graph that the stream is capturing.
void enqueue(CUstream stream, std::function<void()> work);

/// Aborts unless the bytes lie in one allocation on the current device.
void require_device_memory(const void* address, std::size_t bytes);
void require_pinned_memory(const void* address, std::size_t bytes);

void run_grid(const Entry& entry, void** parameters, unsigned blocks, unsigned threads);

/// `count` elements. With `tf32`, each keeps only the 10 bits of fraction that a tensor core would.
std::vector<double> read_numbers(const void* address, treadle::DType dtype, std::size_t count, bool tf32);
void write_numbers(void* address, treadle::DType dtype, const std::vector<double>& numbers);
treadle::DType dtype_of(cudaDataType type);
/// Aborts unless `alpha` is 1 and `beta` is 0, in the type that scales results of `dtype`.
void require_unit_scales(const void* alpha, const void* beta, treadle::DType dtype);

}  // namespace stand_in
