// cuSOLVER's routines, and cuBLAS's triangular solver, by way of the host's LAPACK.

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>
#include <complex>
#include <cstring>

#include "backends/cpu/lapack.hpp"
#include "core/element.hpp"
#include "stand_in.hpp"

using namespace stand_in;
using std::int64_t;
using treadle::DType;

struct cusolverDnContext {};
struct cusolverDnParams {};
struct cublasContext {};

namespace {

constexpr cusolverStatus_t kSuccess = CUSOLVER_STATUS_SUCCESS;
constexpr std::size_t kWorkspaceBytes = 1024;

using Handle = cusolverDnHandle_t;
using Params = cusolverDnParams_t;
using Type = cudaDataType;

/// More working memory than any routine needs for the matrices of the tests, in elements of any dtype.
constexpr int kScratchLength = 1 << 20;
void* scratch(std::size_t which) {
  static std::vector<std::complex<double>> memory(std::size_t{3} * kScratchLength);
  return &memory[which * kScratchLength];
}

template <class T>
auto narrowed(T value) {
  if constexpr (std::is_same_v<T, int64_t>)
    return static_cast<int>(value);
  else
    return value;
}

template <class... Arguments>
void lapack(Type type, const char* name, Arguments... arguments) {
  const treadle::cpu::BlasThreads threads(1);
  treadle::cpu::FortranRoutine(dtype_of(type), name)(narrowed(arguments)...);
}

bool is_complex(Type type) { return treadle::is_complex(dtype_of(type)); }
char letter(cublasFillMode_t half) { return half == CUBLAS_FILL_MODE_LOWER ? 'L' : 'U'; }
char letter(cusolverEigMode_t mode) { return mode == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N'; }

cusolverStatus_t measured(std::size_t* on_device, std::size_t* on_host) {
  *on_device = *on_host = kWorkspaceBytes;
  return kSuccess;
}

/// Queues `work` on the m x n matrix `a`, which has to be finite if the routine `iterates`.
cusolverStatus_t submit(Type type, const void* a, int64_t m, int64_t n, int64_t leading, bool iterates, void* workspace,
                        std::size_t workspace_bytes, const std::function<void()>& work) {
  const DType dtype = dtype_of(type);
  require(leading >= m && workspace_bytes >= kWorkspaceBytes, "an argument of cuSOLVER is too small");
  require_device_memory(a, leading * n * itemsize(dtype));
  require_device_memory(workspace, workspace_bytes);
  enqueue(nullptr, [=] {
    const auto numbers = read_numbers(a, real_dtype(dtype), leading * n * (is_complex(type) ? 2 : 1), false);
    require(!iterates || std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); }),
            "an iterative routine was given a matrix that is not finite");
    std::memset(workspace, 0xff, workspace_bytes);
    work();
  });
  return kSuccess;
}

}  // namespace

cusolverStatus_t cusolverGetProperty(libraryPropertyType /*property*/, int* value) {
  *value = 0;
  return kSuccess;
}
cusolverStatus_t cusolverDnCreate(Handle* handle) {
  *handle = new cusolverDnContext;
  return kSuccess;
}
cusolverStatus_t cusolverDnCreateParams(Params* params) {
  *params = new cusolverDnParams;
  return kSuccess;
}
cusolverStatus_t cusolverDnDestroyParams(Params params) {
  delete params;
  return kSuccess;
}
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

/// Defines the function that measures a routine's workspaces, whose own parameters follow.
#define MEASURE(routine, ...)                                                                                     \
  cusolverStatus_t cusolverDnX##routine##_bufferSize(Handle, Params, __VA_ARGS__, size_t* device, size_t* host) { \
    return measured(device, host);                                                                                \
  }
/// The last parameters of a routine.
#define WORKSPACES Type, void *workspace, size_t bytes, [[maybe_unused]] void *on_host, size_t, int *info

MEASURE(getrf, int64_t, int64_t, Type, const void*, int64_t, Type)
cusolverStatus_t cusolverDnXgetrf(Handle, Params, int64_t m, int64_t n, Type type, void* a, int64_t lda,
                                  int64_t* pivots, WORKSPACES) {
  return submit(type, a, m, n, lda, false, workspace, bytes, [=] {
    std::vector<int> narrow(std::min(m, n));
    lapack(type, "getrf", m, n, a, lda, narrow.data(), info);
    std::ranges::copy(narrow, pivots);
  });
}

MEASURE(potrf, cublasFillMode_t, int64_t, Type, const void*, int64_t, Type)
cusolverStatus_t cusolverDnXpotrf(Handle, Params, cublasFillMode_t half, int64_t n, Type type, void* a, int64_t lda,
                                  WORKSPACES) {
  return submit(type, a, n, n, lda, false, workspace, bytes,
                [=] { lapack(type, "potrf", letter(half), n, a, lda, info); });
}

MEASURE(geqrf, int64_t, int64_t, Type, const void*, int64_t, Type, const void*, Type)
cusolverStatus_t cusolverDnXgeqrf(Handle, Params, int64_t m, int64_t n, Type type, void* a, int64_t lda, Type,
                                  void* tau, WORKSPACES) {
  return submit(type, a, m, n, lda, false, workspace, bytes,
                [=] { lapack(type, "geqrf", m, n, a, lda, tau, scratch(0), kScratchLength, info); });
}

MEASURE(syevd, cusolverEigMode_t, cublasFillMode_t, int64_t, Type, const void*, int64_t, Type, const void*, Type)
cusolverStatus_t cusolverDnXsyevd(Handle, Params, cusolverEigMode_t job, cublasFillMode_t half, int64_t n, Type type,
                                  void* a, int64_t lda, Type values_type, void* values, WORKSPACES) {
  require(dtype_of(values_type) == real_dtype(dtype_of(type)), "eigenvalues have the wrong type");
  return submit(type, a, n, n, lda, true, workspace, bytes, [=] {
    if (is_complex(type)) {
      lapack(type, "heev", letter(job), letter(half), n, a, lda, values, scratch(0), kScratchLength, scratch(1), info);
    } else {
      lapack(type, "syev", letter(job), letter(half), n, a, lda, values, scratch(0), kScratchLength, info);
    }
  });
}

MEASURE(geev, cusolverEigMode_t, cusolverEigMode_t, int64_t, Type, const void*, int64_t, Type, const void*, Type,
        const void*, int64_t, Type, const void*, int64_t, Type)
cusolverStatus_t cusolverDnXgeev(Handle, Params, cusolverEigMode_t left_job, cusolverEigMode_t job, int64_t n,
                                 Type type, void* a, int64_t lda, Type values_type, void* values, Type, void* left,
                                 int64_t ldl, Type vectors_type, void* vectors, int64_t ldv, WORKSPACES) {
  require(left_job == CUSOLVER_EIG_MODE_NOVECTOR && vectors_type == type && is_complex(values_type),
          "geev does not take these arguments");
  require_pinned_memory(on_host, kWorkspaceBytes);
  return submit(type, a, n, n, lda, true, workspace, bytes, [=] {
    if (is_complex(type)) {
      return lapack(type, "geev", 'N', letter(job), n, a, lda, values, left, ldl, vectors, ldv, scratch(0),
                    kScratchLength, scratch(1), info);
    }
    lapack(type, "geev", 'N', letter(job), n, a, lda, scratch(1), scratch(2), left, ldl, vectors, ldv, scratch(0),
           kScratchLength, info);
    const std::vector<double> real = read_numbers(scratch(1), dtype_of(type), n, false);
    const std::vector<double> imaginary = read_numbers(scratch(2), dtype_of(type), n, false);
    std::vector<double> pairs;
    for (int64_t i = 0; i < n; ++i) pairs.insert(pairs.end(), {real[i], imaginary[i]});
    write_numbers(values, dtype_of(type), pairs);
  });
}

MEASURE(gesvd, signed char, signed char, int64_t, int64_t, Type, const void*, int64_t, Type, const void*, Type,
        const void*, int64_t, Type, const void*, int64_t, Type)
cusolverStatus_t cusolverDnXgesvd(Handle, Params, signed char u_job, signed char vh_job, int64_t m, int64_t n,
                                  Type type, void* a, int64_t lda, Type, void* values, Type, void* u, int64_t ldu, Type,
                                  void* vh, int64_t ldvh, WORKSPACES) {
  require(m >= n, "gesvd takes no wide matrix");
  return submit(type, a, m, n, lda, true, workspace, bytes, [=] {
    const auto call = [&](auto... last) {
      lapack(type, "gesvd", u_job, vh_job, m, n, a, lda, values, u, ldu, vh, ldvh, scratch(0), kScratchLength, last...);
    };
    is_complex(type) ? call(scratch(1), info) : call(info);
  });
}

// NOLINTBEGIN(bugprone-macro-parentheses): `T` is a type
#define TYPED_ROUTINES(prefix, T, type, form_q)                                                                       \
  cusolverStatus_t cusolverDn##prefix##form_q##_bufferSize(Handle, int, int, int, const T*, int, const T*,            \
                                                           int* length) {                                             \
    *length = kWorkspaceBytes / sizeof(T);                                                                            \
    return kSuccess;                                                                                                  \
  }                                                                                                                   \
  cusolverStatus_t cusolverDn##prefix##form_q(Handle, int m, int n, int k, T* a, int lda, const T* tau, T* workspace, \
                                              int length, int* info) {                                                \
    return submit(type, a, m, n, lda, false, workspace, length * sizeof(T),                                           \
                  [=] { lapack(type, #form_q, m, n, k, a, lda, tau, scratch(0), kScratchLength, info); });            \
  }                                                                                                                   \
  cublasStatus_t cublas##prefix##trsm_v2(cublasHandle_t, cublasSideMode_t side, cublasFillMode_t half,                \
                                         cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n,        \
                                         const T* alpha, const T* a, int lda, T* b, int ldb) {                        \
    require_device_memory(b, sizeof(T) * ldb * n);                                                                    \
    enqueue(nullptr, [=, scale = *alpha] {                                                                            \
      lapack(type, "trsm", "LR"[side], letter(half), "NTC"[operation], "NU"[diagonal], m, n, scale, a, lda, b, ldb);  \
    });                                                                                                               \
    return CUBLAS_STATUS_SUCCESS;                                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

TYPED_ROUTINES(S, float, CUDA_R_32F, orgqr)
TYPED_ROUTINES(D, double, CUDA_R_64F, orgqr)
TYPED_ROUTINES(C, cuComplex, CUDA_C_32F, ungqr)
TYPED_ROUTINES(Z, cuDoubleComplex, CUDA_C_64F, ungqr)
