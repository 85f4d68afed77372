#include "backends/cuda/libraries/cudnn.hpp"

#include <cudnn_frontend.h>

#include <cstdlib>

#include "core/diagnostics.hpp"
#include "core/fail.hpp"

/// The front end finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace treadle::cuda {

namespace fe = cudnn_frontend;
using ir::Prim;

struct CudnnPlan {
  fe::graph::Graph graph;
  /// Of attention's scores. cuDNN reads it from the host.
  float scale = 1;
};

namespace {

using CudnnTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// An array's id is this plus its role. The front end numbers its own from 1.
constexpr int64_t kFirstId = 1000;
constexpr int64_t kScaleId = kFirstId - 1;

struct Cudnn {
  Cudnn() { fe::cudnn_dlhandle = library.handle(); }

  Library library{"cuDNN", "cudnn", CUDNN_MAJOR, "set CUDNN_PATH, or `pip install nvidia-cudnn-cu13`"};

  TREADLE_IMPORT(cudnnGetVersion);
  TREADLE_IMPORT(cudnnGetCudartVersion);
  TREADLE_IMPORT(cudnnGetErrorString);
  TREADLE_IMPORT(cudnnCreate);
  TREADLE_IMPORT(cudnnSetStream);
};

const Cudnn& dnn() { return loaded<Cudnn>(); }

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Runtime,
       "cuDNN failed: {}", dnn().cudnnGetErrorString(status));
}

cudnnHandle_t create_handle() {
  // cuDNN aborts the process if it does not find this, which it looks for in fewer places than Treadle does.
  const Library cublas("the cuBLASLt that cuDNN needs", "cublasLt",
                       static_cast<int>(dnn().cudnnGetCudartVersion() / 1000),
                       "run `pip install nvidia-cudnn-cu13`, which brings it, and let that cuDNN be found first");
  // The front end would take an older runtime if it found one, whose structures are not those of these headers.
  const Library runtime("the CUDA runtime", "cudart", CUDA_VERSION / 1000,
                        "install the CUDA toolkit, or `pip install nvidia-cuda-runtime`");
  setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", runtime.file().c_str(), /*overwrite=*/0);
  cudnnHandle_t handle = nullptr;
  check(dnn().cudnnCreate(&handle));
  return handle;
}

fe::DataType_t element_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return fe::DataType_t::HALF;
    case DType::BFloat16: return fe::DataType_t::BFLOAT16;
    case DType::Float32: return fe::DataType_t::FLOAT;
    default: return fe::DataType_t::DOUBLE;
  }
}

class Planner {
 public:
  explicit Planner(const CudnnProblem& problem) : problem_(problem) {
    const fe::DataType_t wide = element_type(is_half(problem.dtype) ? DType::Float32 : problem.dtype);
    graph().set_io_data_type(element_type(problem.dtype)).set_intermediate_data_type(wide).set_compute_data_type(wide);
  }

  std::shared_ptr<const CudnnPlan> plan(cudnnHandle_t handle) {
    const bool is_convolution = ir::family_of(problem_.prim) == ir::Family::Convolution;
    is_convolution ? describe_convolution() : describe_attention();
    if (!succeeds(graph().validate()) || !succeeds(graph().build_operation_graph(handle)) ||
        !succeeds(graph().create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}))) {
      return nullptr;
    }
    if (is_convolution) rule_out_convolutions();
    return succeeds(graph().check_support()) && succeeds(graph().build_plans()) ? plan_ : nullptr;
  }

 private:
  static bool succeeds(fe::error_t status) {
    if (status.is_bad() && debug_level() >= 1) debug_print("cuda: cuDNN declines: " + status.get_message());
    return status.is_good();
  }

  fe::graph::Graph& graph() { return plan_->graph; }
  const Layout& layout_of(auto role) const { return problem_.layouts[static_cast<std::size_t>(role)]; }

  CudnnTensor describe(CudnnTensor tensor, auto role) const {
    const Layout& layout = layout_of(role);
    tensor->set_dim({layout.shape.begin(), layout.shape.end()});
    tensor->set_stride({layout.strides.begin(), layout.strides.end()}).set_uid(kFirstId + static_cast<int64_t>(role));
    return tensor;
  }
  CudnnTensor operand(auto role) { return describe(graph().tensor({}), role); }
  void result(const CudnnTensor& tensor, auto role) const { describe(tensor, role)->set_output(true); }

  template <class Attributes>
  Attributes window() const {
    const auto w = ir::Window::from(problem_.attributes);
    return Attributes()
        .set_padding({w.padding[0], w.padding[1]})
        .set_stride({w.stride[0], w.stride[1]})
        .set_dilation({w.dilation[0], w.dilation[1]});
  }

  void describe_convolution() {
    using enum ConvolutionRole;
    if (problem_.prim == Prim::Conv) {
      result(graph().conv_fprop(operand(Input), operand(Weight), window<fe::graph::Conv_fprop_attributes>()), Output);
    } else if (problem_.prim == Prim::ConvInputGrad) {
      result(graph().conv_dgrad(operand(Output), operand(Weight), window<fe::graph::Conv_dgrad_attributes>()), Input);
    } else {
      result(graph().conv_wgrad(operand(Output), operand(Input), window<fe::graph::Conv_wgrad_attributes>()), Weight);
    }
  }

  void rule_out_convolutions() {
    using enum fe::NumericalNote_t;
    // The two transforms spread one NaN over its neighbours, and leak through the zeros of a filter.
    graph().deselect_numeric_notes({NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD});
    if (problem_.dtype == DType::Float32 && !ir::Window::from(problem_.attributes).allow_tf32)
      graph().deselect_numeric_notes({TENSOR_CORE});
    // The limit depends on the operands alone, and not on the memory that happens to be free.
    int64_t most_workspace = int64_t{256} << 20;
    for (const Layout& layout : problem_.layouts)
      most_workspace += 4 * static_cast<int64_t>(itemsize(problem_.dtype)) * numel(layout.shape);
    graph().deselect_workspace_greater_than(most_workspace);
  }

  template <class Attributes>
  Attributes scores() {
    plan_->scale = static_cast<float>(std::bit_cast<double>(problem_.attributes[0]));
    const CudnnTensor scale = graph().tensor({});
    scale->set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_uid(kScaleId);
    scale->set_data_type(fe::DataType_t::FLOAT).set_is_pass_by_value(true);
    Attributes attributes;
    attributes.set_attn_scale(scale).set_causal_mask(problem_.attributes[2] != 0);
    if (!layout_of(AttentionRole::Bias).shape.empty()) attributes.set_bias(operand(AttentionRole::Bias));
    return attributes;
  }

  void describe_attention() {
    using enum AttentionRole;
    if (problem_.prim == Prim::Attention) {
      const auto [output, statistics] = graph().sdpa(operand(Query), operand(Key), operand(Value),
                                                     scores<fe::graph::SDPA_attributes>().set_generate_stats(true));
      result(output, Output);
      result(statistics, LogSumExp);
      statistics->set_data_type(fe::DataType_t::FLOAT);
      return;
    }
    const CudnnTensor statistics = operand(LogSumExp);
    statistics->set_data_type(fe::DataType_t::FLOAT);
    const auto [of_query, of_key, of_value] = graph().sdpa_backward(
        operand(Query), operand(Key), operand(Value), operand(Output), operand(OfOutput), statistics,
        scores<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true));
    result(of_query, OfQuery);
    result(of_key, OfKey);
    result(of_value, OfValue);
  }

  const CudnnProblem& problem_;
  std::shared_ptr<CudnnPlan> plan_ = std::make_shared<CudnnPlan>();
};

std::vector<Word> key_of(const CudnnProblem& problem) {
  std::vector<Word> key{static_cast<Word>(problem.prim), static_cast<Word>(problem.dtype)};
  key.insert(key.end(), problem.attributes.begin(), problem.attributes.end());
  for (const Layout& layout : problem.layouts) {
    key.push_back(std::ssize(layout.shape));
    key.insert(key.end(), layout.shape.begin(), layout.shape.end());
    key.insert(key.end(), layout.strides.begin(), layout.strides.end());
  }
  return key;
}

}  // namespace

std::shared_ptr<const CudnnPlan> plan_cudnn(Gpu& gpu, const CudnnProblem& problem) {
  const std::vector<Word> key = key_of(problem);
  if (const auto* known = gpu.cudnn_plans.find(key)) return *known;
  if (!gpu.cudnn) gpu.cudnn = create_handle();
  return gpu.cudnn_plans.insert(key, Planner(problem).plan(gpu.cudnn));
}

void call_cudnn(Lowering& lowering, const std::shared_ptr<const CudnnPlan>& plan, std::vector<Binding> addresses) {
  const std::size_t roles = addresses.size();
  addresses.push_back(lowering.workspace(plan->graph.get_workspace_size()));
  lowering.add({std::move(addresses), [plan, roles, handle = lowering.gpu.cudnn](const Word* words, CUstream stream) {
                  float scale = plan->scale;
                  std::unordered_map<int64_t, void*> pointers{{kScaleId, &scale}};
                  for (std::size_t role = 0; role < roles; ++role) {
                    if (words[role] != 0) pointers[kFirstId + static_cast<int64_t>(role)] = as_pointer(words[role]);
                  }
                  check(dnn().cudnnSetStream(handle, stream));
                  fe::error_t status = plan->graph.execute(handle, pointers, as_pointer(words[roles]));
                  if (status.is_bad()) fail("cuDNN failed: {}", status.get_message());
                }});
}

std::string cudnn_version() {
  const std::size_t version = dnn().cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace treadle::cuda
