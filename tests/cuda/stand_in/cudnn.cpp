// Convolutions as plain loops. The heuristics offer algorithms that must be passed over before one that may be used.

#include <cudnn.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "stand_in.hpp"

using namespace stand_in;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct {
  cudnnDataType_t type;
  std::array<int, 4> sizes;

  std::size_t count() const { return std::size_t{1} * sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  std::size_t at(int n, int c, int h, int w) const {
    return ((std::size_t(n) * sizes[1] + c) * sizes[2] + h) * sizes[3] + w;
  }
};
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct {
  std::array<int, 2> padding, stride, dilation;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr cudnnStatus_t kSuccess = CUDNN_STATUS_SUCCESS;
constexpr std::size_t kWorkspaceBytes = 1000;
/// In every direction algorithm 0 is offered as not deterministic, and 1 is the one to take.
constexpr int kUsable = 1;

enum Role : std::uint8_t { kInput, kWeight, kOutput };

template <class Descriptor>
cudnnStatus_t create(Descriptor** descriptor) {
  *descriptor = new Descriptor();
  return kSuccess;
}

template <class Descriptor>
cudnnStatus_t destroy(Descriptor* descriptor) {
  delete descriptor;
  return kSuccess;
}

template <class T>
cudnnStatus_t assign(T& place, const T& value) {
  place = value;
  return kSuccess;
}

treadle::DType element_dtype(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return treadle::DType::Float16;
  if (type == CUDNN_DATA_BFLOAT16) return treadle::DType::BFloat16;
  return type == CUDNN_DATA_FLOAT ? treadle::DType::Float32 : treadle::DType::Float64;
}

template <class Candidate>
cudnnStatus_t rank(Candidate* candidates, int* found, decltype(Candidate::algo) fft) {
  using Algorithm = decltype(fft);
  candidates[0] = {Algorithm(0), kSuccess, 0, 0, CUDNN_NON_DETERMINISTIC, CUDNN_DEFAULT_MATH, {}};
  candidates[1] = {fft, kSuccess, 0, 0, CUDNN_DETERMINISTIC, CUDNN_DEFAULT_MATH, {}};
  candidates[2] = {Algorithm(0), CUDNN_STATUS_NOT_SUPPORTED, 0, 0, CUDNN_DETERMINISTIC, CUDNN_DEFAULT_MATH, {}};
  candidates[3] = {Algorithm(kUsable), kSuccess, 0, 0, CUDNN_DETERMINISTIC, CUDNN_DEFAULT_MATH, {}};
  return assign(*found, 4);
}

struct Problem {
  std::array<cudnnTensorStruct, 3> tensors;
  std::array<const void*, 3> memory;
  cudnnConvolutionStruct window;
  Role result;

  void solve() const {
    const auto& [input, weight, output] = tensors;
    const treadle::DType dtype = element_dtype(input.type);
    const bool tf32 = dtype == treadle::DType::Float32 && window.math != CUDNN_FMA_MATH;
    std::array<std::vector<double>, 3> values;
    for (const Role role : {kInput, kWeight, kOutput}) {
      values[role] = role == result ? std::vector<double>(tensors[role].count())
                                    : read_numbers(memory[role], dtype, tensors[role].count(), tf32);
    }
    const int first = (result + 1) % 3;
    const int second = (result + 2) % 3;
    for (std::size_t o = 0; o < output.count(); ++o) {
      const int column = o % output.sizes[3];
      const int row = o / output.sizes[3] % output.sizes[2];
      const int filter = o / output.sizes[3] / output.sizes[2] % output.sizes[1];
      const int sample = o / output.sizes[3] / output.sizes[2] / output.sizes[1];
      const int first_channel = filter / (output.sizes[1] / window.groups) * weight.sizes[1];
      for (int tap = 0; tap < weight.sizes[2] * weight.sizes[3]; ++tap) {
        const int y = row * window.stride[0] - window.padding[0] + tap / weight.sizes[3] * window.dilation[0];
        const int x = column * window.stride[1] - window.padding[1] + tap % weight.sizes[3] * window.dilation[1];
        if (y < 0 || y >= input.sizes[2] || x < 0 || x >= input.sizes[3]) continue;
        for (int c = 0; c < weight.sizes[1]; ++c) {
          const std::size_t at[] = {input.at(sample, first_channel + c, y, x), weight.at(filter, c, 0, tap), o};
          values[result][at[result]] += values[first][at[first]] * values[second][at[second]];
        }
      }
    }
    write_numbers(const_cast<void*>(memory[result]), dtype, values[result]);
  }
};

cudnnStatus_t submit(cudnnHandle_t handle, const Problem& problem, int algorithm, const void* alpha, const void* beta,
                     void* workspace, std::size_t workspace_bytes) {
  const auto& [input, weight, output] = problem.tensors;
  const cudnnConvolutionStruct& window = problem.window;
  require(algorithm == kUsable, "an unsuitable algorithm of cuDNN was chosen");
  require(input.sizes[0] == output.sizes[0] && input.sizes[1] == weight.sizes[1] * window.groups &&
              output.sizes[1] == weight.sizes[0],
          "channels do not fit");
  for (const int axis : {0, 1}) {
    const int span = (weight.sizes[2 + axis] - 1) * window.dilation[axis] + 1;
    require(
        output.sizes[2 + axis] == 1 + (input.sizes[2 + axis] + 2 * window.padding[axis] - span) / window.stride[axis],
        "images do not fit");
  }
  const treadle::DType dtype = element_dtype(input.type);
  for (const Role role : {kInput, kWeight, kOutput}) {
    require(reinterpret_cast<std::uintptr_t>(problem.memory[role]) % 16 == 0, "an argument of cuDNN is not aligned");
    require_device_memory(problem.memory[role], problem.tensors[role].count() * itemsize(dtype));
  }
  require_unit_scales(alpha, beta, dtype);
  require(workspace_bytes >= kWorkspaceBytes, "a workspace is too small");
  require_device_memory(workspace, workspace_bytes);
  enqueue(handle->stream, [=] {
    std::memset(workspace, 0xff, workspace_bytes);
    problem.solve();
  });
  return kSuccess;
}

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Window = cudnnConvolutionDescriptor_t;

}  // namespace

std::size_t cudnnGetVersion() { return 0; }
std::size_t cudnnGetCudartVersion() {
  const char* version = std::getenv("STAND_IN_CUDNN_CUDA");
  return version ? std::strtoul(version, nullptr, 10) : CUDA_VERSION;
}
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "an error of the stand-in"; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return create(handle); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return assign(handle->stream, stream); }
cudnnStatus_t cudnnCreateTensorDescriptor(Tensor* tensor) { return create(tensor); }
cudnnStatus_t cudnnDestroyTensorDescriptor(Tensor tensor) { return destroy(tensor); }
cudnnStatus_t cudnnCreateFilterDescriptor(Filter* filter) { return create(filter); }
cudnnStatus_t cudnnDestroyFilterDescriptor(Filter filter) { return destroy(filter); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(Window* window) { return create(window); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(Window window) { return destroy(window); }
cudnnStatus_t cudnnSetConvolutionGroupCount(Window window, int groups) { return assign(window->groups, groups); }
cudnnStatus_t cudnnSetConvolutionMathType(Window window, cudnnMathType_t math) { return assign(window->math, math); }

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor tensor, cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c,
                                         int h, int w) {
  require(format == CUDNN_TENSOR_NCHW, "a format is unknown");
  return assign(*tensor, {type, {n, c, h, w}});
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter filter, cudnnDataType_t type, cudnnTensorFormat_t format, int k, int c,
                                         int h, int w) {
  return cudnnSetTensor4dDescriptor(filter, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Window window, int pad_h, int pad_w, int stride_h, int stride_w,
                                              int dilation_h, int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  require(mode == CUDNN_CROSS_CORRELATION && !is_half(element_dtype(compute)), "a convolution is not PyTorch's");
  return assign(*window, {{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}});
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Tensor, Filter, Window, Tensor, int, int* found,
                                                     cudnnConvolutionFwdAlgoPerf_t* candidates) {
  return rank(candidates, found, CUDNN_CONVOLUTION_FWD_ALGO_FFT);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, Filter, Tensor, Window, Tensor, int,
                                                          int* found, cudnnConvolutionBwdDataAlgoPerf_t* candidates) {
  return rank(candidates, found, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, Tensor, Tensor, Window, Filter, int,
                                                            int* found,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* candidates) {
  return rank(candidates, found, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Tensor, Filter, Window, Tensor,
                                                      cudnnConvolutionFwdAlgo_t, std::size_t* bytes) {
  return assign(*bytes, kWorkspaceBytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Tensor, Window, Tensor,
                                                           cudnnConvolutionBwdDataAlgo_t, std::size_t* bytes) {
  return assign(*bytes, kWorkspaceBytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Tensor, Tensor, Window, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t, std::size_t* bytes) {
  return assign(*bytes, kWorkspaceBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor input, const void* x,
                                      Filter weight, const void* w, Window window, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, std::size_t bytes, const void* beta, Tensor output, void* y) {
  return submit(handle, {{*input, *weight, *output}, {x, w, y}, *window, kOutput}, algorithm, alpha, beta, workspace,
                bytes);
}
cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter weight, const void* w,
                                           Tensor output, const void* y, Window window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, std::size_t bytes,
                                           const void* beta, Tensor input, void* x) {
  return submit(handle, {{*input, *weight, *output}, {x, w, y}, *window, kInput}, algorithm, alpha, beta, workspace,
                bytes);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Tensor input, const void* x,
                                             Tensor output, const void* y, Window window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             std::size_t bytes, const void* beta, Filter weight, void* w) {
  return submit(handle, {{*input, *weight, *output}, {x, w, y}, *window, kWeight}, algorithm, alpha, beta, workspace,
                bytes);
}
