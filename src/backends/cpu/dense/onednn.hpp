#pragma once

#include "backends/cpu/dense/convolution.hpp"

// Float32 kernels from oneDNN. Each function returns null where the library has no fast kernel for the case.

namespace treadle::cpu {

/// `a` and `b` are single matrices.
BilinearPtr make_onednn_matmul(const Layout& a, const Layout& b);
BilinearPtr make_onednn_convolution(ir::Prim prim, const Convolution& convolution);

}  // namespace treadle::cpu
