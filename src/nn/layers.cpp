#include "treadle/nn/layers.hpp"

#include "core/fail.hpp"
#include "engine/op_call.hpp"
#include "nn/reset.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/normalization.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::nn {

Linear::Linear(int64_t in_features, int64_t out_features, bool with_bias) {
  const OpCall call("Linear");
  weight = register_parameter("weight", empty({out_features, in_features}));
  if (with_bias) bias = register_parameter("bias", empty({out_features}));
  init::reset_linear(weight, bias);
}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias); }

template <int kRank>
Conv<kRank>::Conv(int64_t in_channels, int64_t out_channels, const Dims& kernel_size, ConvOptions options)
    : options_(std::move(options)) {
  const OpCall call(kRank == 1 ? "Conv1d" : "Conv2d");
  const int64_t groups = options_.groups;
  if (groups <= 0 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail(ErrorKind::Value, "cannot divide {} input and {} output channels into {} groups", in_channels, out_channels,
         groups);
  }
  if (kernel_size.size() != 1 && kernel_size.size() != kRank) {
    fail(ErrorKind::Value, "`kernel_size` {} must be one size, or one for each of {} dimensions", kernel_size, kRank);
  }
  Shape shape{out_channels, in_channels / groups};
  for (std::size_t i = 0; i < kRank; ++i) shape.push_back(kernel_size[i % kernel_size.size()]);
  weight = register_parameter("weight", empty(shape));
  if (options_.bias) bias = register_parameter("bias", empty({out_channels}));
  init::reset_linear(weight, bias);
}

template <int kRank>
Tensor Conv<kRank>::forward(const Tensor& input) {
  const ConvOptions& o = options_;
  if constexpr (kRank == 1) return conv1d(input, weight, bias, o.stride, o.padding, o.dilation, o.groups);
  return conv2d(input, weight, bias, o.stride, o.padding, o.dilation, o.groups);
}

template class Conv<1>;
template class Conv<2>;

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx)
    : padding_idx_(padding_idx) {
  const OpCall call("Embedding");
  weight = register_parameter("weight", empty({num_embeddings, embedding_dim}));
  init::reset_embedding(weight, padding_idx);
}

Tensor Embedding::forward(const Tensor& input) { return embedding(input, weight, padding_idx_); }

BatchNorm::BatchNorm(int64_t num_features, double eps, double momentum)
    : weight(register_parameter("weight", ones({num_features}))),
      bias(register_parameter("bias", zeros({num_features}))),
      running_mean(register_buffer("running_mean", zeros({num_features}))),
      running_var(register_buffer("running_var", ones({num_features}))),
      num_batches_tracked(register_buffer("num_batches_tracked", zeros({}, {.dtype = DType::Int64}))),
      eps_(eps),
      momentum_(momentum) {}

Tensor BatchNorm::forward(const Tensor& input) {
  Tensor output = batch_norm(input, running_mean, running_var, weight, bias, is_training(), momentum_, eps_);
  if (is_training()) num_batches_tracked += 1;
  return output;
}

LayerNorm::LayerNorm(const Dims& normalized_shape, double eps)
    : weight(register_parameter("weight", ones(normalized_shape))),
      bias(register_parameter("bias", zeros(normalized_shape))),
      eps_(eps) {}

Tensor LayerNorm::forward(const Tensor& input) { return layer_norm(input, weight.shape(), weight, bias, eps_); }

Tensor Dropout::forward(const Tensor& input) { return dropout(input, p_, is_training()); }

ReLU::ReLU() : Lambda(relu) {}
GELU::GELU() : Lambda([](const Tensor& x) { return gelu(x); }) {}
SiLU::SiLU() : Lambda(silu) {}
Sigmoid::Sigmoid() : Lambda(sigmoid) {}
Tanh::Tanh() : Lambda(tanh) {}

Flatten::Flatten(int64_t start_dim, int64_t end_dim)
    : Lambda([=](const Tensor& x) { return flatten(x, start_dim, end_dim); }) {}

MaxPool1d::MaxPool1d(const Dims& kernel_size, const Dims& stride, const Dims& padding)
    : Lambda([=](const Tensor& x) { return max_pool1d(x, kernel_size, stride, padding); }) {}

MaxPool2d::MaxPool2d(const Dims& kernel_size, const Dims& stride, const Dims& padding)
    : Lambda([=](const Tensor& x) { return max_pool2d(x, kernel_size, stride, padding); }) {}

AvgPool2d::AvgPool2d(const Dims& kernel_size, const Dims& stride, const Dims& padding)
    : Lambda([=](const Tensor& x) { return avg_pool2d(x, kernel_size, stride, padding); }) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(const Dims& output_size)
    : Lambda([=](const Tensor& x) { return adaptive_avg_pool2d(x, output_size); }) {}

}  // namespace treadle::nn
