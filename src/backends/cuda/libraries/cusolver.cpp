#include "backends/cuda/libraries/cusolver.hpp"

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "backends/cuda/libraries/support.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

struct Cusolver {
  Library library{"cuSOLVER", "cusolver", CUSOLVER_VER_MAJOR,
                  "install the CUDA toolkit, or `pip install nvidia-cusolver`"};

  TREADLE_IMPORT(cusolverGetProperty);
  TREADLE_IMPORT(cusolverDnCreate);
  TREADLE_IMPORT(cusolverDnCreateParams);
  TREADLE_IMPORT(cusolverDnDestroyParams);
  TREADLE_IMPORT(cusolverDnXgetrf_bufferSize);
  TREADLE_IMPORT(cusolverDnXgetrf);
  TREADLE_IMPORT(cusolverDnXpotrf_bufferSize);
  TREADLE_IMPORT(cusolverDnXpotrf);
  TREADLE_IMPORT(cusolverDnXgeqrf_bufferSize);
  TREADLE_IMPORT(cusolverDnXgeqrf);
  TREADLE_IMPORT(cusolverDnXsyevd_bufferSize);
  TREADLE_IMPORT(cusolverDnXsyevd);
  TREADLE_IMPORT(cusolverDnXgeev_bufferSize);
  TREADLE_IMPORT(cusolverDnXgeev);
  TREADLE_IMPORT(cusolverDnXgesvd_bufferSize);
  TREADLE_IMPORT(cusolverDnXgesvd);
  TREADLE_IMPORT(cusolverDnSorgqr_bufferSize);
  TREADLE_IMPORT(cusolverDnSorgqr);
  TREADLE_IMPORT(cusolverDnDorgqr_bufferSize);
  TREADLE_IMPORT(cusolverDnDorgqr);
  TREADLE_IMPORT(cusolverDnCungqr_bufferSize);
  TREADLE_IMPORT(cusolverDnCungqr);
  TREADLE_IMPORT(cusolverDnZungqr_bufferSize);
  TREADLE_IMPORT(cusolverDnZungqr);
};

/// cuSOLVER leaves triangular systems to cuBLAS.
struct Cublas {
  Library library{"cuBLAS", "cublas", CUBLAS_VER_MAJOR, "install the CUDA toolkit, or `pip install nvidia-cublas`"};

  TREADLE_IMPORT(cublasCreate);
  TREADLE_IMPORT(cublasStrsm);
  TREADLE_IMPORT(cublasDtrsm);
  TREADLE_IMPORT(cublasCtrsm);
  TREADLE_IMPORT(cublasZtrsm);
};

const Cusolver& api() { return loaded<Cusolver>(); }

void check(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "cuSOLVER failed with status {}", static_cast<int>(status));
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "cuBLAS failed with status {}", static_cast<int>(status));
}

/// A new handle works on the default stream, and is deterministic.
cusolverDnHandle_t handle_of(Gpu& gpu) {
  if (!gpu.cusolver) check(api().cusolverDnCreate(&gpu.cusolver));
  return gpu.cusolver;
}

/// Becomes whatever pointer a function asks for.
struct Address {
  Word word = 0;
  template <class T>
  operator T*() const {
    return as_pointer<T>(word);
  }
};
using Addresses = std::array<Address, 5>;

/// Adds a command that calls `work(addresses, workspace)` with one item at a time of each of the batched `arrays`.
void for_each_matrix(Lowering& lowering, const std::vector<Array>& arrays, std::size_t workspace_bytes,
                     std::function<void(const Addresses&, Address)> work) {
  std::vector<Binding> bindings;
  std::vector<Word> steps;
  for (const Array& array : arrays) {
    bindings.push_back(array.address);
    steps.push_back(array.layout.strides[0] * static_cast<Word>(itemsize(array.dtype)));
  }
  bindings.push_back(lowering.workspace(workspace_bytes));
  const auto call = [steps, batch = arrays[0].layout.shape[0], work = std::move(work)](const Word* words, CUstream) {
    for (int64_t item = 0; item < batch; ++item) {
      Addresses addresses;
      for (std::size_t i = 0; i < steps.size(); ++i) addresses[i] = {words[i] + item * steps[i]};
      work(addresses, {words[steps.size()]});
    }
  };
  lowering.add({std::move(bindings), call, /*can_capture=*/false});
}

/// Adds a routine of cuSOLVER's 64-bit interface. `arguments(addresses)` is the tuple of those that `measure` and `run`
/// share, between the parameters and the workspaces. The last array is `info`.
void add_routine(Lowering& lowering, const std::vector<Array>& arrays, auto measure, auto run, const auto& arguments) {
  cusolverDnHandle_t handle = handle_of(lowering.gpu);
  cusolverDnParams_t created = nullptr;
  check(api().cusolverDnCreateParams(&created));
  const auto params = adopt(created, api().cusolverDnDestroyParams);
  std::size_t on_device = 0;
  std::size_t on_host = 0;
  std::apply([&](auto... shared) { check(measure(handle, created, shared..., &on_device, &on_host)); },
             arguments(Addresses{}));

  // It grows now, since a run must not fail for lack of memory.
  Staging* const staging = &lowering.gpu.staging;
  staging->workspace(on_host);
  for_each_matrix(lowering, arrays, on_device, [=, last = arrays.size() - 1](const Addresses& at, Address workspace) {
    const auto call = [&](auto... shared) {
      check(run(handle, params.get(), shared..., workspace, on_device, staging->workspace(on_host), on_host, at[last]));
    };
    std::apply(call, arguments(at));
    if (on_host > 0) finish_work();  // the next matrix takes the same memory
  });
}

int64_t rows(const Array& a) { return a.layout.shape[1]; }
int64_t columns(const Array& a) { return a.layout.shape[2]; }
cusolverEigMode_t eig_mode(bool vectors) { return vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR; }

/// For a routine whose status can only report a bad argument, which its return value does too.
Array unread_info(Lowering& lowering, const Array& a) { return lowering.temporary(DType::Int32, {a.layout.shape[0]}); }

/// Stands for a result that is not wanted; its address is null.
Array absent() { return {{}, DType::Int32, {{1}, {0}}}; }

}  // namespace

std::string cusolver_version() {
  int parts[3] = {};
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    check(api().cusolverGetProperty(part, &parts[part]));
  }
  return fmt::format("{}.{}.{}", parts[0], parts[1], parts[2]);
}

namespace solver {

void getrf(Lowering& lowering, const Array& a, const Array& pivots, const Array& info) {
  // Only one of the two functions takes the pivots.
  const auto measure = [](auto handle, auto params, int64_t m, int64_t n, auto type, Address matrix, int64_t leading,
                          Address /*pivots*/, auto... rest) {
    return api().cusolverDnXgetrf_bufferSize(handle, params, m, n, type, matrix, leading, rest...);
  };
  add_routine(lowering, {a, pivots, info}, measure, api().cusolverDnXgetrf, [=](const Addresses& at) {
    return std::tuple(rows(a), columns(a), data_type(a.dtype), at[0], rows(a), at[1], data_type(a.dtype));
  });
}

void potrf(Lowering& lowering, const Array& a, const Array& info) {
  add_routine(lowering, {a, info}, api().cusolverDnXpotrf_bufferSize, api().cusolverDnXpotrf, [=](const Addresses& at) {
    return std::tuple(CUBLAS_FILL_MODE_LOWER, rows(a), data_type(a.dtype), at[0], rows(a), data_type(a.dtype));
  });
}

void geqrf(Lowering& lowering, const Array& a, const Array& tau) {
  const cudaDataType type = data_type(a.dtype);
  add_routine(
      lowering, {a, tau, unread_info(lowering, a)}, api().cusolverDnXgeqrf_bufferSize, api().cusolverDnXgeqrf,
      [=](const Addresses& at) { return std::tuple(rows(a), columns(a), type, at[0], rows(a), type, at[1], type); });
}

void orgqr(Lowering& lowering, const Array& a, const Array& tau) {
  const auto add = [&](auto measure, auto run) {
    cusolverDnHandle_t handle = handle_of(lowering.gpu);
    const auto m = static_cast<int>(rows(a));
    const auto n = static_cast<int>(columns(a));
    const auto k = static_cast<int>(tau.layout.shape[1]);
    int elements = 0;
    check(measure(handle, m, n, k, nullptr, m, nullptr, &elements));
    for_each_matrix(lowering, {a, tau, unread_info(lowering, a)}, elements * itemsize(a.dtype),
                    [=](const Addresses& at, Address workspace) {
                      check(run(handle, m, n, k, at[0], m, at[1], workspace, elements, at[2]));
                    });
  };
  switch (a.dtype) {
    case DType::Float32: return add(api().cusolverDnSorgqr_bufferSize, api().cusolverDnSorgqr);
    case DType::Float64: return add(api().cusolverDnDorgqr_bufferSize, api().cusolverDnDorgqr);
    case DType::Complex64: return add(api().cusolverDnCungqr_bufferSize, api().cusolverDnCungqr);
    default: return add(api().cusolverDnZungqr_bufferSize, api().cusolverDnZungqr);
  }
}

void syevd(Lowering& lowering, const Array& a, const Array& values, bool with_vectors, const Array& info) {
  add_routine(lowering, {a, values, info}, api().cusolverDnXsyevd_bufferSize, api().cusolverDnXsyevd,
              [=](const Addresses& at) {
                return std::tuple(eig_mode(with_vectors), CUBLAS_FILL_MODE_LOWER, rows(a), data_type(a.dtype), at[0],
                                  rows(a), data_type(values.dtype), at[1], data_type(a.dtype));
              });
}

void geev(Lowering& lowering, const Array& a, const Array& values, const std::optional<Array>& vectors,
          const Array& info) {
  const cudaDataType type = data_type(a.dtype);
  const int64_t n = rows(a);
  add_routine(lowering, {a, values, vectors.value_or(absent()), info}, api().cusolverDnXgeev_bufferSize,
              api().cusolverDnXgeev, [=](const Addresses& at) {
                return std::tuple(eig_mode(false), eig_mode(vectors.has_value()), n, type, at[0], n,
                                  data_type(values.dtype), at[1], type, Address{}, n, type, at[2], n, type);
              });
}

void gesvd(Lowering& lowering, const Array& a, const Array& values, const std::optional<Array>& u,
           const std::optional<Array>& vh, const Array& info) {
  const cudaDataType type = data_type(a.dtype);
  signed char job = 'N';
  if (u) job = columns(*u) == rows(a) ? 'A' : 'S';
  add_routine(lowering, {a, values, u.value_or(absent()), vh.value_or(absent()), info},
              api().cusolverDnXgesvd_bufferSize, api().cusolverDnXgesvd, [=](const Addresses& at) {
                return std::tuple(job, job, rows(a), columns(a), type, at[0], rows(a), data_type(values.dtype), at[1],
                                  type, at[2], rows(a), type, at[3], columns(a), type);
              });
}

void trsm_right(Lowering& lowering, const Array& a, const Array& b, bool upper, bool unit_diagonal) {
  const Cublas& blas = loaded<Cublas>();
  if (std::max(rows(b), columns(b)) > INT32_MAX) fail("cuBLAS cannot solve for {} columns at once", rows(b));
  if (!lowering.gpu.cublas) check(blas.cublasCreate(&lowering.gpu.cublas));
  const auto add = [&](auto run, auto one) {
    for_each_matrix(lowering, {a, b}, 0, [=, handle = lowering.gpu.cublas](const Addresses& at, Address) {
      const auto m = static_cast<int>(rows(b));
      const auto n = static_cast<int>(columns(b));
      check(run(handle, CUBLAS_SIDE_RIGHT, upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N,
                unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, m, n, &one, at[0], n, at[1], m));
    });
  };
  switch (a.dtype) {
    case DType::Float32: return add(blas.cublasStrsm, 1.0F);
    case DType::Float64: return add(blas.cublasDtrsm, 1.0);
    case DType::Complex64: return add(blas.cublasCtrsm, cuComplex{1, 0});
    default: return add(blas.cublasZtrsm, cuDoubleComplex{1, 0});
  }
}

}  // namespace solver
}  // namespace treadle::cuda
