#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "backends/cuda/libraries/support.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::cuda {
namespace {

struct CublasLt {
  Library library{"cuBLASLt", "cublasLt", CUBLAS_VER_MAJOR, "install the CUDA toolkit, or `pip install nvidia-cublas`"};

  TREADLE_IMPORT(cublasLtGetVersion);
  TREADLE_IMPORT(cublasLtGetStatusString);
  TREADLE_IMPORT(cublasLtCreate);
  TREADLE_IMPORT(cublasLtMatmulDescCreate);
  TREADLE_IMPORT(cublasLtMatmulDescSetAttribute);
  TREADLE_IMPORT(cublasLtMatmulDescDestroy);
  TREADLE_IMPORT(cublasLtMatrixLayoutCreate);
  TREADLE_IMPORT(cublasLtMatrixLayoutSetAttribute);
  TREADLE_IMPORT(cublasLtMatrixLayoutDestroy);
  TREADLE_IMPORT(cublasLtMatmulPreferenceCreate);
  TREADLE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TREADLE_IMPORT(cublasLtMatmulPreferenceDestroy);
  TREADLE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TREADLE_IMPORT(cublasLtMatmul);
};

const CublasLt& lt() { return loaded<CublasLt>(); }

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime, "cuBLASLt failed: {}",
       lt().cublasLtGetStatusString(status));
}

template <class Value>
void set(auto setter, const auto& descriptor, auto attribute, Value value) {
  check(setter(descriptor.get(), attribute, &value, sizeof value));
}

/// Some of cuBLASLt's kernels take the batch as a dimension of their grid, which holds less than 2^16.
constexpr int64_t kMostInBatch = (1 << 16) - 1;

std::uint32_t alignment_of(Word bytes) {
  return std::uint32_t{1} << std::countr_zero(uint64_t(bytes) | kLibraryAlignment);
}

/// Evenly spaced matrices. cuBLASLt is column-major, so it sees a row-major matrix as its transpose.
struct Matrices {
  bool row_major;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t count;
  int64_t spacing;

  static std::optional<Matrices> in(Layout layout) {
    const std::size_t rank = layout.shape.size();
    const int64_t rows = layout.shape[rank - 2];
    const int64_t columns = layout.shape[rank - 1];
    const int64_t down = rows == 1 ? columns : layout.strides[rank - 2];
    const int64_t across = columns == 1 ? 1 : layout.strides[rank - 1];
    const bool row_major = across == 1 && down >= columns;
    const bool column_major = (rows == 1 || down == 1) && across >= rows;
    layout.shape.resize(rank - 2);
    layout.strides.resize(rank - 2);
    const Layout batch = coalesce(layout);
    if ((!row_major && !column_major) || batch.shape.size() > 1 || batch.strides[0] < 0) return std::nullopt;
    const int64_t count = batch.shape[0];
    return Matrices{row_major, rows, columns, row_major ? down : across, count, count > 1 ? batch.strides[0] : 0};
  }
};

/// Computes the transposed product, b' a', which in column-major order is a b in row-major order.
class Product {
 public:
  /// The order of the matrices in every array here.
  enum Role : std::uint8_t { kB, kA, kProduct };
  using Alignments = std::array<std::uint32_t, 3>;

  Product(Gpu& gpu, DType dtype, const std::array<Matrices, 3>& matrices, bool allow_tf32)
      : dtype_(dtype), workspace_bytes_(std::size_t{gpu.architecture >= 90 ? 32U : 4U} << 20) {
    if (!gpu.cublaslt) check(lt().cublasLtCreate(&gpu.cublaslt));
    handle_ = gpu.cublaslt;

    const bool is_double = dtype == DType::Float64;
    cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (allow_tf32 && dtype == DType::Float32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    cublasLtMatmulDesc_t operation = nullptr;
    check(lt().cublasLtMatmulDescCreate(&operation, compute, is_double ? CUDA_R_64F : CUDA_R_32F));
    operation_ = adopt(operation, lt().cublasLtMatmulDescDestroy);
    for (const auto& [role, attribute] :
         {std::pair{kB, CUBLASLT_MATMUL_DESC_TRANSA}, {kA, CUBLASLT_MATMUL_DESC_TRANSB}}) {
      set<std::int32_t>(lt().cublasLtMatmulDescSetAttribute, operation_, attribute,
                        matrices[role].row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
    }
    for (const Role role : {kB, kA, kProduct}) describe(role, matrices[role]);
  }

  std::size_t workspace_bytes() const { return workspace_bytes_; }

  /// The heuristics' first choice for matrices that start at these addresses, or null.
  const cublasLtMatmulAlgo_t* algorithm(const Word* addresses) {
    Alignments alignments;
    for (const Role role : {kB, kA, kProduct}) alignments[role] = alignment_of(addresses[role] | step_bytes_[role]);
    auto known = algorithms_.find(alignments);
    if (known == algorithms_.end()) known = algorithms_.emplace(alignments, choose(alignments)).first;
    return known->second ? &*known->second : nullptr;
  }

  /// `words` are the addresses of the matrices and of the workspace.
  void operator()(const Word* words, CUstream stream) {
    const cublasLtMatmulAlgo_t* chosen = algorithm(words);
    if (!chosen) check(CUBLAS_STATUS_NOT_SUPPORTED);
    void* product = as_pointer(words[kProduct]);
    check(lt().cublasLtMatmul(handle_, operation_.get(), scale(dtype_, 1), as_pointer(words[kB]), layouts_[kB].get(),
                              as_pointer(words[kA]), layouts_[kA].get(), scale(dtype_, 0), product,
                              layouts_[kProduct].get(), product, layouts_[kProduct].get(), chosen, as_pointer(words[3]),
                              workspace_bytes_, stream));
  }

 private:
  void describe(Role role, const Matrices& m) {
    cublasLtMatrixLayout_t layout = nullptr;
    check(lt().cublasLtMatrixLayoutCreate(&layout, data_type(dtype_), m.row_major ? m.columns : m.rows,
                                          m.row_major ? m.rows : m.columns, m.leading));
    layouts_[role] = adopt(layout, lt().cublasLtMatrixLayoutDestroy);
    const auto setter = lt().cublasLtMatrixLayoutSetAttribute;
    set(setter, layouts_[role], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(m.count));
    set(setter, layouts_[role], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.spacing);
    step_bytes_[role] = (m.leading | m.spacing) * static_cast<Word>(itemsize(dtype_));
  }

  std::optional<cublasLtMatmulAlgo_t> choose(const Alignments& alignments) const {
    cublasLtMatmulPreference_t created = nullptr;
    check(lt().cublasLtMatmulPreferenceCreate(&created));
    const auto preference = adopt(created, lt().cublasLtMatmulPreferenceDestroy);
    const auto setter = lt().cublasLtMatmulPreferenceSetAttribute;
    set<std::uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes_);
    // The parts of a split sum are added in a fixed order, and are not rounded to 16 bits first.
    set<std::uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[kB]);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[kA]);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[kProduct]);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[kProduct]);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = lt().cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_.get(), layouts_[kB].get(), layouts_[kA].get(), layouts_[kProduct].get(),
        layouts_[kProduct].get(), preference.get(), 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    if (status != CUBLAS_STATUS_SUCCESS || found == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    return best.algo;
  }

  cublasLtHandle_t handle_ = nullptr;
  DType dtype_;
  std::size_t workspace_bytes_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::array<std::shared_ptr<cublasLtMatrixLayoutOpaque_t>, 3> layouts_;
  /// Has the bits of the distances between columns and between matrices, which limit alignment as an address does.
  std::array<Word, 3> step_bytes_{};
  std::map<Alignments, std::optional<cublasLtMatmulAlgo_t>> algorithms_;
};

Matrices as_given_or_packed(const Array& array) {
  const std::optional<Matrices> given = Matrices::in(array.layout);
  return given ? *given : *Matrices::in(Layout::dense(array.layout.shape));
}

Binding address_given_or_packed(Lowering& lowering, const Array& array) {
  if (Matrices::in(array.layout)) return array.address;
  const Array packed = lowering.temporary(array.dtype, array.layout.shape);
  copy(lowering, packed, array);
  return packed.address;
}

}  // namespace

bool call_cublaslt(Lowering& lowering, const Array& product, const Array& a, const Array& b, bool allow_tf32) {
  std::array matrices{as_given_or_packed(b), as_given_or_packed(a), as_given_or_packed(product)};
  for (const Matrices& m : matrices) {
    if (std::max({m.rows, m.columns, m.leading, m.count}) > INT32_MAX) return false;
  }
  std::vector<Product> parts;
  for (int64_t left = matrices[0].count; left > 0; left -= kMostInBatch) {
    for (Matrices& m : matrices) m.count = std::min(left, kMostInBatch);
    constexpr Word kAligned[3] = {};
    if (!parts.emplace_back(lowering.gpu, product.dtype, matrices, allow_tf32).algorithm(kAligned)) return false;
  }

  std::vector<Binding> addresses{address_given_or_packed(lowering, b), address_given_or_packed(lowering, a),
                                 product.address, lowering.workspace(parts[0].workspace_bytes())};
  const auto item_bytes = static_cast<Word>(itemsize(product.dtype));
  for (Product& part : parts) {
    lowering.add({addresses, std::move(part)});
    for (std::size_t i = 0; i < matrices.size(); ++i)
      addresses[i] = addresses[i] + kMostInBatch * matrices[i].spacing * item_bytes;
  }
  return true;
}

std::string cublaslt_version() {
  const std::size_t version = lt().cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace treadle::cuda
