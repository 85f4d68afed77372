#pragma once

#include "ops/support.hpp"
#include "treadle/ops/linalg.hpp"
#include "treadle/ops/matmul.hpp"

// What the files of linear algebra share. A matrix is the last two dimensions of a tensor, and the rest are its batch.

namespace treadle::linalg {

/// `a` as an operand: at least two dimensions, and a dtype of LAPACK's.
Tensor matrices(const Tensor& a, std::string_view name = "A");
Tensor square_matrices(const Tensor& a);

/// The shape of `a` without its last two dimensions, and then `tail`.
Shape batch_shape(const Tensor& a, const Shape& tail = {});
/// `a` with its batch broadcast to that of `other` too.
Tensor broadcast_batch(const Tensor& a, const Tensor& other);
/// Whether the right-hand side `b` of a system with the matrices `a` is vectors rather than matrices.
bool holds_vectors(const Tensor& a, const Tensor& b);
/// Fails unless `a x = b`, or `x a = b` if not `left`, has fitting shapes and one dtype.
void require_system(const Tensor& a, const Tensor& b, bool left = true);

/// Records a factorisation of every matrix of `a`. `results` describes those of one matrix. Where `a` is empty, they
/// are identities and zeros.
SmallVector<Tensor, 4> factorise(Prim prim, const Tensor& a, SmallVector<prim::ResultType, 4> results,
                                 const ir::Attributes& attributes = {});
/// The last result of most factorisations.
inline prim::ResultType status_type() { return {{}, DType::Int32}; }
/// `results`, once `status` is known to be all 0; otherwise `ErrorKind::LinAlg` is raised. `message` has one `{}`, for
/// the status.
Tensors if_successful(const Tensor& status, std::string_view message, Tensors results);

/// A result of the op called `name`, in LAPACK's order of the last two dimensions. It is left as it is for another op
/// or a derivative that calls this one.
Tensor in_column_major(std::string_view name, Tensor result);

inline Tensor adjoint(const Tensor& a) { return conj(matrix_transpose(a)); }
inline Tensor times(const Tensor& a, const Tensor& b) { return matmul(a, b); }
inline Tensor times(const Tensor& a, const Tensor& b, const Tensor& c) { return times(times(a, b), c); }

/// Vectors as matrices of one row or one column. A product with them scales columns or rows.
inline Tensor as_row(const Tensor& v) { return unsqueeze(v, -2); }
inline Tensor as_column(const Tensor& v) { return unsqueeze(v, -1); }
inline Tensor main_diagonal(const Tensor& a) { return diagonal(a, 0, -2, -1); }
/// True on the main diagonal of a matrix with the shape of `a`.
Tensor diagonal_mask(const Tensor& a);
/// Identity matrices with the shape of `a`.
Tensor identity_like(const Tensor& a);

/// Gaussian elimination of `a x = b`, with one batch shape. It records no derivative, and raises nothing.
struct Elimination {
  Elimination(const Tensor& a, const Tensor& b);

  /// Not finite where `a` is singular.
  Tensor solution;
  /// What `Prim::Lu` gives for `a`.
  Tensor factors;
  Tensor swaps;
  Tensor status;
};

/// The differentiable `a⁻¹ b`, which is not finite where `a` is singular. Only if `must_exist` is that an error.
/// `status` gets that of the factorisations, for the broadcast batch.
Tensor divide_left(const Tensor& a, const Tensor& b, bool must_exist = false, Tensor* status = nullptr);

/// Which of the singular `values` of `a` pass the tolerances of `pinv`.
Tensor are_significant(const Tensor& a, const Tensor& values, const std::optional<Operand>& atol,
                       const std::optional<Operand>& rtol);

}  // namespace treadle::linalg
