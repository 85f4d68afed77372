#include <cudnn.h>

#include <algorithm>
#include <array>

#include "backends/cuda/libraries/support.hpp"
#include "core/fail.hpp"

namespace treadle::cuda {
namespace {

using ir::Prim;

struct Cudnn {
  Library library{"cuDNN", "cudnn", CUDNN_MAJOR, "set CUDNN_PATH, or `pip install nvidia-cudnn-cu13`"};

  TREADLE_IMPORT(cudnnGetVersion);
  TREADLE_IMPORT(cudnnGetCudartVersion);
  TREADLE_IMPORT(cudnnGetErrorString);
  TREADLE_IMPORT(cudnnCreate);
  TREADLE_IMPORT(cudnnSetStream);
  TREADLE_IMPORT(cudnnCreateTensorDescriptor);
  TREADLE_IMPORT(cudnnSetTensor4dDescriptor);
  TREADLE_IMPORT(cudnnDestroyTensorDescriptor);
  TREADLE_IMPORT(cudnnCreateFilterDescriptor);
  TREADLE_IMPORT(cudnnSetFilter4dDescriptor);
  TREADLE_IMPORT(cudnnDestroyFilterDescriptor);
  TREADLE_IMPORT(cudnnCreateConvolutionDescriptor);
  TREADLE_IMPORT(cudnnSetConvolution2dDescriptor);
  TREADLE_IMPORT(cudnnSetConvolutionGroupCount);
  TREADLE_IMPORT(cudnnSetConvolutionMathType);
  TREADLE_IMPORT(cudnnDestroyConvolutionDescriptor);

  TREADLE_IMPORT(cudnnGetConvolutionForwardAlgorithm_v7);
  TREADLE_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  TREADLE_IMPORT(cudnnConvolutionForward);
  TREADLE_IMPORT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TREADLE_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TREADLE_IMPORT(cudnnConvolutionBackwardData);
  TREADLE_IMPORT(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TREADLE_IMPORT(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TREADLE_IMPORT(cudnnConvolutionBackwardFilter);
};

const Cudnn& dnn() { return loaded<Cudnn>(); }

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "cuDNN failed: {}", dnn().cudnnGetErrorString(status));
}

cudnnHandle_t create_handle() {
  // cuDNN aborts the process if it does not find this, which it looks for in fewer places than Treadle does.
  const auto cuda_major = static_cast<int>(dnn().cudnnGetCudartVersion() / 1000);
  const Library needed("the cuBLASLt that cuDNN needs", "cublasLt", cuda_major,
                       "run `pip install nvidia-cudnn-cu13`, which brings it, and let that cuDNN be found first");
  cudnnHandle_t handle = nullptr;
  check(dnn().cudnnCreate(&handle));
  return handle;
}

cudnnDataType_t element_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

std::shared_ptr<cudnnTensorStruct> describe_images(const Array& images) {
  cudnnTensorDescriptor_t created = nullptr;
  check(dnn().cudnnCreateTensorDescriptor(&created));
  auto descriptor = adopt(created, dnn().cudnnDestroyTensorDescriptor);
  const Shape& s = images.layout.shape;
  check(
      dnn().cudnnSetTensor4dDescriptor(created, CUDNN_TENSOR_NCHW, element_type(images.dtype), s[0], s[1], s[2], s[3]));
  return descriptor;
}

std::shared_ptr<cudnnFilterStruct> describe_weight(const Array& weight) {
  cudnnFilterDescriptor_t created = nullptr;
  check(dnn().cudnnCreateFilterDescriptor(&created));
  auto descriptor = adopt(created, dnn().cudnnDestroyFilterDescriptor);
  const Shape& s = weight.layout.shape;
  check(
      dnn().cudnnSetFilter4dDescriptor(created, element_type(weight.dtype), CUDNN_TENSOR_NCHW, s[0], s[1], s[2], s[3]));
  return descriptor;
}

std::shared_ptr<cudnnConvolutionStruct> describe_window(const ir::Window& w, DType dtype) {
  cudnnConvolutionDescriptor_t created = nullptr;
  check(dnn().cudnnCreateConvolutionDescriptor(&created));
  auto descriptor = adopt(created, dnn().cudnnDestroyConvolutionDescriptor);
  check(dnn().cudnnSetConvolution2dDescriptor(created, w.padding[0], w.padding[1], w.stride[0], w.stride[1],
                                              w.dilation[0], w.dilation[1], CUDNN_CROSS_CORRELATION,
                                              dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  check(dnn().cudnnSetConvolutionGroupCount(created, w.groups));
  // The default allows TF32, and never rounds float32 to 16 bits.
  cudnnMathType_t math = is_half(dtype) ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
  if (dtype == DType::Float32 && !w.allow_tf32) math = CUDNN_FMA_MATH;
  check(dnn().cudnnSetConvolutionMathType(created, math));
  return descriptor;
}

// An FFT spreads one NaN over a whole image, and takes much memory.
bool is_fft(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING;
}
bool is_fft(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT || algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING;
}
bool is_fft(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING;
}

/// The three directions of a convolution have functions of one form: two operands, the window, and the result.
template <class Candidate>
bool add_call(Lowering& lowering, const Convolution& c, auto rank, auto measure, auto run, const auto& first,
              const auto& second, const auto& result, std::vector<Binding> addresses) {
  cudnnHandle_t handle = lowering.gpu.cudnn;
  const DType dtype = c.input.dtype;
  const auto window = describe_window(c.window, dtype);
  // The limit depends on the operands alone, and not on the memory that happens to be free.
  const std::size_t most_workspace =
      (std::size_t{256} << 20) + 4 * itemsize(dtype) * (c.input.count() + c.weight.count() + c.output.count());

  std::array<Candidate, 32> candidates{};
  int count = 0;
  const cudnnStatus_t status =
      rank(handle, first.get(), second.get(), window.get(), result.get(), candidates.size(), &count, candidates.data());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status);

  for (const Candidate& candidate : std::span(candidates).first(count)) {
    const auto algorithm = candidate.algo;
    if (candidate.status != CUDNN_STATUS_SUCCESS || candidate.determinism != CUDNN_DETERMINISTIC) continue;
    // Candidates may be for other kinds of arithmetic; measuring tells whether this one does the kind that was asked.
    std::size_t bytes = 0;
    const bool is_usable = !is_fft(algorithm) && measure(handle, first.get(), second.get(), window.get(), result.get(),
                                                         algorithm, &bytes) == CUDNN_STATUS_SUCCESS;
    if (!is_usable || bytes > most_workspace) continue;
    addresses.push_back(lowering.workspace(bytes));
    lowering.add({std::move(addresses), [=](const Word* words, CUstream stream) {
                    check(dnn().cudnnSetStream(handle, stream));
                    check(run(handle, scale(dtype, 1), first.get(), as_pointer(words[0]), second.get(),
                              as_pointer(words[1]), window.get(), algorithm, as_pointer(words[3]), bytes,
                              scale(dtype, 0), result.get(), as_pointer(words[2])));
                  }});
    return true;
  }
  return false;
}

/// cuDNN counts in 32 bits, and refuses an input with more windows, or fewer, than the output has elements.
bool is_expressible(const Convolution& c) {
  for (const int axis : {0, 1}) {
    const ir::Window& w = c.window;
    const int64_t padded = c.input.layout.shape[2 + axis] + 2 * w.padding[axis];
    const int64_t slack = padded - (w.size[axis] - 1) * w.dilation[axis] - 1;
    if (std::max({padded, w.stride[axis], w.dilation[axis]}) > INT32_MAX) return false;
    if (slack < 0 || slack / w.stride[axis] + 1 != c.output.layout.shape[2 + axis]) return false;
  }
  return std::max({c.input.count(), c.weight.count(), c.output.count()}) <= INT32_MAX;
}

}  // namespace

bool call_cudnn(Lowering& lowering, const Convolution& c) {
  if (!is_expressible(c)) return false;
  const Cudnn& api = dnn();
  if (!lowering.gpu.cudnn) lowering.gpu.cudnn = create_handle();
  const auto input = describe_images(c.input);
  const auto weight = describe_weight(c.weight);
  const auto output = describe_images(c.output);
  const auto addresses = [&](const Array& first, const Array& second, const Array& result) {
    return std::vector{lowering.aligned(first), lowering.aligned(second), result.address};
  };
  if (c.prim == Prim::Conv) {
    return add_call<cudnnConvolutionFwdAlgoPerf_t>(
        lowering, c, api.cudnnGetConvolutionForwardAlgorithm_v7, api.cudnnGetConvolutionForwardWorkspaceSize,
        api.cudnnConvolutionForward, input, weight, output, addresses(c.input, c.weight, c.output));
  }
  if (c.prim == Prim::ConvInputGrad) {
    return add_call<cudnnConvolutionBwdDataAlgoPerf_t>(
        lowering, c, api.cudnnGetConvolutionBackwardDataAlgorithm_v7, api.cudnnGetConvolutionBackwardDataWorkspaceSize,
        api.cudnnConvolutionBackwardData, weight, output, input, addresses(c.weight, c.output, c.input));
  }
  return add_call<cudnnConvolutionBwdFilterAlgoPerf_t>(lowering, c, api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                       api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                       api.cudnnConvolutionBackwardFilter, input, output, weight,
                                                       addresses(c.input, c.output, c.weight));
}

std::string cudnn_version() {
  const std::size_t version = dnn().cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace treadle::cuda
