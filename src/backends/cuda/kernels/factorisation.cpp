// The LAPACK family: kernels that carry matrices to and from the column-major form in which cuSOLVER works on them.

#include <algorithm>

#include "backends/cuda/kernels/kernel.hpp"
#include "backends/cuda/libraries/cusolver.hpp"

namespace treadle::cuda {
namespace {

enum class Half : std::int8_t { Lower = -1, Both = 0, Upper = 1 };

Array transposed(Array matrices) {
  std::swap(matrices.layout.shape[1], matrices.layout.shape[2]);
  std::swap(matrices.layout.strides[1], matrices.layout.strides[2]);
  return matrices;
}

/// The top left of each matrix.
Array corner(Array matrices, int64_t rows, int64_t columns) {
  matrices.layout.shape[1] = rows;
  matrices.layout.shape[2] = columns;
  return matrices;
}

class Factoriser {
 public:
  Factoriser(Lowering& lowering, ir::NodeId id)
      : lowering_(lowering),
        id_(id),
        a_(lowering.operand(id, 0)),
        batch_(a_.layout.shape[0]),
        m_(a_.layout.shape[1]),
        n_(a_.layout.shape[2]) {}

  void lu() {
    const Array work = column_major_copy();
    const Array pivots = lowering_.temporary(DType::Int64, result(1).layout.shape);
    solver::getrf(lowering_, work, pivots, info());
    copy(lowering_, result(0), work);
    copy(lowering_, result(1), {pivots.address, DType::Int32, {{pivots.count()}, {2}}});  // the low half of each
  }

  void cholesky() {
    const Array work = column_major_copy();
    solver::potrf(lowering_, work, info());
    copy_half(result(0), work, Half::Lower);
    // LAPACK reports a pivot that is NaN, which cuSOLVER does not promise to do.
    Kernel kernel(lowering_, "check_pivots");
    kernel.alias("Real", type_name(real_dtype(a_.dtype))).array("factor", result(0)).array("info", info());
    kernel.size("n", n_).for_each(batch_, R"(
  for (Index j = 0; j < n && info[i] == 0; ++j) {
    if (!(*(Real*)(factor + (i * n + j) * n + j) > 0)) info[i] = j + 1;
  })");
  }

  /// Transposed, a x = b is x' a' = b', and a row-major matrix is its transpose in column-major order.
  void triangular_solve() {
    copy(lowering_, result(0), lowering_.operand(id_, 1));
    solver::trsm_right(lowering_, transposed(a_.with(Layout::dense(a_.layout.shape))), transposed(result(0)),
                       /*upper=*/!option(0), /*unit_diagonal=*/option(1));
  }

  void qr() {
    const int64_t q = result(0).layout.shape[2];
    const Array work = column_major(m_, std::max(n_, q));
    const Array tau = lowering_.temporary(a_.dtype, {batch_, std::min(m_, n_)});
    copy(lowering_, corner(work, m_, n_), a_);
    solver::geqrf(lowering_, corner(work, m_, n_), tau);
    copy_half(result(1), corner(work, q, n_), Half::Upper);
    solver::orgqr(lowering_, corner(work, m_, q), tau);
    copy(lowering_, result(0), corner(work, m_, q));
  }

  void eigh() {
    const Array work = column_major(n_, n_);
    with_finite_input(work, Half::Lower,
                      [&](const Array& status) { solver::syevd(lowering_, work, result(0), option(0), status); });
    if (option(0)) copy(lowering_, result(1), work);
  }

  void eig() {
    const Array work = column_major(n_, n_);
    const auto vectors = option(0) ? std::optional(column_major(n_, n_)) : std::nullopt;
    with_finite_input(work, Half::Both,
                      [&](const Array& status) { solver::geev(lowering_, work, result(0), vectors, status); });
    if (!vectors) return;
    is_complex(a_.dtype) ? copy(lowering_, result(1), *vectors) : unpack_conjugates(*vectors);
  }

  /// cuSOLVER takes only tall matrices, and a wide one is the transpose of one: (u s vh)' = vh' s u'.
  void svd() {
    const bool is_wide = m_ < n_;
    const auto oriented = [&](const Array& matrices) { return is_wide ? transposed(matrices) : matrices; };
    const Array work = column_major(std::max(m_, n_), std::min(m_, n_));
    std::optional<Array> factors[2];
    const auto destination = [&](int factor) { return oriented(result(is_wide ? 2 - factor : 1 + factor)); };
    for (int factor = 0; factor < 2 && option(0); ++factor) {
      const Shape shape = destination(factor).layout.shape;
      factors[factor] = column_major(shape[1], shape[2]);
    }
    with_finite_input(oriented(work), Half::Both, [&](const Array& status) {
      solver::gesvd(lowering_, work, result(0), factors[0], factors[1], status);
    });
    for (int factor = 0; factor < 2 && option(0); ++factor) copy(lowering_, destination(factor), *factors[factor]);
  }

 private:
  Array result(int index) const { return lowering_.result(id_ + index); }
  Array info() const { return result(ir::result_count(lowering_.graph, id_) - 1); }
  bool option(int index) const { return lowering_.graph[id_].attributes[index] != 0; }

  Array column_major(int64_t rows, int64_t columns) {
    return transposed(lowering_.temporary(a_.dtype, {batch_, columns, rows}));
  }

  Array column_major_copy() {
    Array work = column_major(m_, n_);
    copy(lowering_, work, a_);
    return work;
  }

  /// Puts zeros in the other half. With `tainted`, it also puts 0 for what is not finite, and sets that status to -1.
  void copy_half(const Array& to, const Array& from, Half half, Binding tainted = {}) {
    Kernel kernel(lowering_, "copy_half");
    kernel.alias("T", type_name(a_.dtype)).alias("Real", type_name(real_dtype(a_.dtype)));
    kernel.array("to", to).offsets("to_offset", to.layout).array("from", from).offsets("from_offset", from.layout);
    kernel.plane("matrix", to)
        .parameter("int", "half", {static_cast<Word>(half)})
        .parameter("i32*", "tainted", tainted);
    kernel.for_each(to.count(), R"(
  Index item = i;
  const Index column = peel(item, matrix_w);
  const Index row = peel(item, matrix_h);
  const T* const source = from + from_offset(i);
  bool keep = (column - row) * half >= 0;
  for (u32 part = 0; tainted && keep && part < sizeof(T) / sizeof(Real); ++part) {
    const Real x = ((const Real*)source)[part];
    keep = x > Number<Real>::bottom() && x < Number<Real>::top();
    if (!keep) tainted[item] = -1;
  }
  to[to_offset(i)] = keep ? *source : T{};)");
  }

  /// An iterative routine might never end on NaN, so it gets zeros instead, and the status says that it failed.
  void with_finite_input(const Array& work, Half half, const std::function<void(const Array&)>& call) {
    Kernel(lowering_, "clear").array("info", info()).for_each(batch_, "  info[i] = 0;");
    copy_half(work, a_, half, info().address);
    const Array status = lowering_.temporary(DType::Int32, {batch_});
    call(status);
    Kernel kernel(lowering_, "merge_status");
    kernel.array("info", info()).array("status", status).for_each(batch_, "  if (info[i] == 0) info[i] = status[i];");
  }

  /// For a real matrix, the vectors of a conjugate pair share two columns: the real part, and then the imaginary.
  void unpack_conjugates(const Array& packed) {
    Kernel kernel(lowering_, "unpack_conjugates");
    kernel.array("vectors", result(1)).array("values", result(0)).array("packed", packed).divisor("n", n_);
    kernel.for_each(packed.count(), R"(
  Index item = i;
  const Index column = peel(item, n);
  const Index row = peel(item, n);
  const auto imaginary = values[item * n + column].im;
  const auto* const own = packed + (item * n + column) * n + row;
  if (imaginary > 0 && column + 1 < n) {
    vectors[i] = {*own, *(own + n.value)};
  } else if (imaginary < 0 && column > 0) {
    vectors[i] = {*(own - n.value), -*own};
  } else {
    vectors[i] = {*own, 0};
  })");
  }

  Lowering& lowering_;
  ir::NodeId id_;
  Array a_;
  int64_t batch_;
  int64_t m_;
  int64_t n_;
};

}  // namespace

void lower_factorisation(Lowering& lowering, ir::NodeId id) {
  Factoriser factoriser(lowering, id);
  switch (lowering.graph[id].prim) {
    case ir::Prim::Lu: return factoriser.lu();
    case ir::Prim::Cholesky: return factoriser.cholesky();
    case ir::Prim::TriangularSolve: return factoriser.triangular_solve();
    case ir::Prim::Qr: return factoriser.qr();
    case ir::Prim::Eigh: return factoriser.eigh();
    case ir::Prim::Eig: return factoriser.eig();
    case ir::Prim::Svd: return factoriser.svd();
    default: ir::fail_unhandled(lowering.graph[id].prim);
  }
}

}  // namespace treadle::cuda
