#pragma once

#include <string>

#include "treadle/tensor.hpp"

namespace treadle::data {

/// Reads an IDX file, gzipped or plain, into a tensor on the CPU with the file's shape and element type. A file that is
/// corrupt, or shorter or longer than its header says, is refused; memory is taken only for data that is really there.
Tensor read_idx(const std::string& path);

struct LabelledImages {
  /// uint8 [count, height, width]
  Tensor images;
  /// int64 [count]
  Tensor labels;
};

/// Reads the training or the test half of a data set such as MNIST or Fashion-MNIST, from a folder with files named
/// as `train-images-idx3-ubyte` and `t10k-labels-idx1-ubyte.gz` are.
LabelledImages read_mnist(const std::string& folder, bool train);

}  // namespace treadle::data
