#pragma once

// Every op. They are free functions, with PyTorch's names and order of arguments. `Tensor::update_` makes the in-place
// form of any of them.

#include "treadle/ops/activation.hpp"
#include "treadle/ops/attention.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/interpolate.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/linalg.hpp"
#include "treadle/ops/loss.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/normalization.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/special.hpp"
#include "treadle/ops/statistics.hpp"
#include "treadle/ops/view.hpp"
