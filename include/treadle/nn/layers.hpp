#pragma once

#include <functional>

#include "treadle/nn/module.hpp"

// The common layers, with PyTorch's parameter names, shapes and initial distributions. They start on the default
// device. An absent bias is an undefined tensor.

namespace treadle::nn {

class Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, bool with_bias = true);
  Tensor forward(const Tensor& input) override;

  Tensor weight;
  Tensor bias;
};

/// `nn::Conv2d(3, 16, 3, {.stride = 2, .padding = 1})`
struct ConvOptions {
  Dims stride = 1;
  Dims padding = 0;
  Dims dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

template <int kRank>
class Conv : public Module {
  static_assert(kRank == 1 || kRank == 2);

 public:
  Conv(int64_t in_channels, int64_t out_channels, const Dims& kernel_size, ConvOptions options = {});
  Tensor forward(const Tensor& input) override;

  Tensor weight;
  Tensor bias;

 private:
  ConvOptions options_;
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;

class Embedding : public Module {
 public:
  /// The row `padding_idx` starts as zeros and gets no gradient.
  Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx = {});
  Tensor forward(const Tensor& input) override;

  Tensor weight;

 private:
  std::optional<int64_t> padding_idx_;
};

/// For [N, C, ...] of any rank.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t num_features, double eps = 1e-5, double momentum = 0.1);
  Tensor forward(const Tensor& input) override;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;

 private:
  double eps_;
  double momentum_;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Dims& normalized_shape, double eps = 1e-5);
  Tensor forward(const Tensor& input) override;

  Tensor weight;
  Tensor bias;

 private:
  double eps_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}
  Tensor forward(const Tensor& input) override;

 private:
  double p_;
};

/// Any function as a layer without state: `nn::Lambda([](const Tensor& x) { return x * 2; })`.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}
  Tensor forward(const Tensor& input) override { return function_(input); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

struct ReLU : Lambda {
  ReLU();
};
struct GELU : Lambda {
  GELU();
};
struct SiLU : Lambda {
  SiLU();
};
struct Sigmoid : Lambda {
  Sigmoid();
};
struct Tanh : Lambda {
  Tanh();
};
struct Flatten : Lambda {
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1);
};

// An empty `stride` is the kernel's size.
struct MaxPool1d : Lambda {
  explicit MaxPool1d(const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0);
};
struct MaxPool2d : Lambda {
  explicit MaxPool2d(const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0);
};
struct AvgPool2d : Lambda {
  explicit AvgPool2d(const Dims& kernel_size, const Dims& stride = {}, const Dims& padding = 0);
};
struct AdaptiveAvgPool2d : Lambda {
  explicit AdaptiveAvgPool2d(const Dims& output_size);
};

}  // namespace treadle::nn
