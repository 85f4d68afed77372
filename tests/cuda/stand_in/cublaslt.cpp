// A column-major matrix product that insists on what cublasLt.h asks of its arguments.

#include <cublasLt.h>

#include <cstring>
#include <map>

#include "stand_in.hpp"

using namespace stand_in;

namespace {

constexpr cublasStatus_t kSuccess = CUBLAS_STATUS_SUCCESS;

/// Every descriptor is a set of attributes.
using Attributes = std::map<int, std::int64_t>;
constexpr int kCompute = CUBLASLT_MATMUL_DESC_COMPUTE_TYPE;

const Attributes& view(const void* descriptor) { return *static_cast<const Attributes*>(descriptor); }

template <class Descriptor>
cublasStatus_t create(Descriptor* descriptor, Attributes defaults) {
  *descriptor = reinterpret_cast<Descriptor>(new Attributes(std::move(defaults)));
  return kSuccess;
}

cublasStatus_t destroy(void* descriptor) {
  delete static_cast<Attributes*>(descriptor);
  return kSuccess;
}

cublasStatus_t set(void* descriptor, int attribute, const void* value, std::size_t bytes, bool is_wide) {
  require(bytes == (is_wide ? 8 : 4), "an attribute of cuBLASLt has the wrong size");
  std::memcpy(&((*static_cast<Attributes*>(descriptor))[attribute] = 0), value, bytes);
  return kSuccess;
}

struct Matrix {
  Matrix(const void* memory, cublasLtMatrixLayout_t layout, std::int64_t operation, std::uint64_t alignment)
      : address(static_cast<const char*>(memory)),
        dtype(dtype_of(static_cast<cudaDataType>(view(layout).at(CUBLASLT_MATRIX_LAYOUT_TYPE)))),
        rows(view(layout).at(CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(view(layout).at(CUBLASLT_MATRIX_LAYOUT_COLS)),
        across(view(layout).at(CUBLASLT_MATRIX_LAYOUT_LD)),
        batch(view(layout).at(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        spacing(view(layout).at(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
        extent((batch - 1) * spacing + (columns - 1) * across + rows) {
    require(batch < 1 << 16, "a batch is too large for some kernels");
    require(across >= rows, "a leading dimension is too small");
    require(reinterpret_cast<std::uintptr_t>(memory) % alignment == 0, "a matrix is less aligned than was promised");
    require_device_memory(memory, extent * itemsize(dtype));
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(down, across);
  }

  std::int64_t at(std::int64_t item, std::int64_t row, std::int64_t column) const {
    return item * spacing + row * down + column * across;
  }

  const char* address;
  treadle::DType dtype;
  std::int64_t rows, columns, down = 1, across, batch, spacing, extent;
};

void multiply(const Matrix& a, const Matrix& b, const Matrix& d, bool tf32) {
  const std::vector<double> left = read_numbers(a.address, a.dtype, a.extent, tf32);
  const std::vector<double> right = read_numbers(b.address, b.dtype, b.extent, tf32);
  std::vector<double> product(d.extent);
  for (std::int64_t item = 0; item < d.batch; ++item) {
    for (std::int64_t column = 0; column < d.columns; ++column) {
      for (std::int64_t k = 0; k < a.columns; ++k) {
        for (std::int64_t row = 0; row < d.rows; ++row) {
          product[d.at(item, row, column)] += left[a.at(item, row, k)] * right[b.at(item, k, column)];
        }
      }
    }
  }
  write_numbers(const_cast<char*>(d.address), d.dtype, product);
}

}  // namespace

std::size_t cublasLtGetVersion() { return 0; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an error of the stand-in"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  require((compute == CUBLAS_COMPUTE_64F) == (scale == CUDA_R_64F), "the scale's type does not suit the arithmetic");
  return create(operation, {{kCompute, compute}});
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return set(operation, attribute, value, bytes, false);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  return create(layout, {{CUBLASLT_MATRIX_LAYOUT_TYPE, type},
                         {CUBLASLT_MATRIX_LAYOUT_ROWS, rows},
                         {CUBLASLT_MATRIX_LAYOUT_COLS, columns},
                         {CUBLASLT_MATRIX_LAYOUT_LD, leading}});
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  return set(layout, attribute, value, bytes, attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference, {}); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    std::size_t bytes) {
  return set(preference, attribute, value, bytes, attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

/// The algorithm needs all the alignment that it is offered.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  results[0] = {};
  results[0].algo.data[0] = view(preference).at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  results[0].algo.data[1] = view(preference).at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  results[0].algo.data[2] = view(preference).at(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  *found = 1;
  return kSuccess;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha, const void* a_memory,
                              cublasLtMatrixLayout_t a_layout, const void* b_memory, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* /*c*/, cublasLtMatrixLayout_t, void* d_memory,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  const Attributes& settings = view(operation);
  const Matrix a(a_memory, a_layout, settings.at(CUBLASLT_MATMUL_DESC_TRANSA), algorithm->data[0]);
  const Matrix b(b_memory, b_layout, settings.at(CUBLASLT_MATMUL_DESC_TRANSB), algorithm->data[1]);
  const Matrix d(d_memory, d_layout, CUBLAS_OP_N, algorithm->data[2]);
  require(a.columns == b.rows && a.rows == d.rows && b.columns == d.columns && a.batch == d.batch && b.batch == d.batch,
          "matrices do not fit");
  require_unit_scales(alpha, beta, d.dtype);
  require(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0, "a workspace is not aligned");
  require_device_memory(workspace, workspace_bytes);
  enqueue(stream, [=, tf32 = settings.at(kCompute) == CUBLAS_COMPUTE_32F_FAST_TF32] { multiply(a, b, d, tf32); });
  return kSuccess;
}
