// The real cuDNN checks each graph and ranks its kernels, for a description of an H100. Only running one is played
// here.

#include "cudnn.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <span>
#include <string_view>

using namespace stand_in;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Descriptor = cudnnBackendDescriptor_t;

constexpr cudnnStatus_t kSuccess = CUDNN_STATUS_SUCCESS;
constexpr std::int64_t kWorkspaceBytes = 1000;
/// As in libraries/cudnn.cpp.
constexpr std::int64_t kFirstId = 1000;

constexpr std::string_view kDevice = R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000,
  "l2CacheSize": 52428800, "maxGridSize": [2147483647, 65535, 65535], "memClockRateKHz": 2619000,
  "oriCudaDeviceVer": 900, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "cudaDeviceId": 0,
  "driverVer": 13000, "deviceName": "H100"})";

/// The process frees its own list when it sets a new variable, of which another C library would not hear.
char** copy_of_environment() {
  static auto& variables = *new std::vector<char*>;
  for (char** variable = environ; *variable; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);
  return variables.data();
}

/// It has a namespace of its own, in which the names of the libraries that it loads are not the stand-in's.
void* real_symbol(const char* name) {
  static void* const library = [] {
    void* keys = dlmopen(LM_ID_NEWLM, THREAD_KEYS, RTLD_LAZY);
    Lmid_t apart = 0;
    require(keys && dlinfo(keys, RTLD_DI_LMID, &apart) == 0, "there is no namespace for the real cuDNN");
    for (const std::string function : {"key_create", "key_delete", "getspecific", "setspecific"})
      *static_cast<void**>(dlsym(keys, ("outer_" + function).c_str())) =
          dlsym(RTLD_DEFAULT, ("pthread_" + function).c_str());
    dlmopen(apart, DRIVER_STUB, RTLD_LAZY);
    for (const char* needed : {"libnvrtc.so.13", "libcublasLt.so.13"})
      dlmopen(apart, std::filesystem::path(REAL_NVRTC).replace_filename(needed).c_str(), RTLD_LAZY);
    void* cudnn = dlmopen(apart, REAL_CUDNN, RTLD_LAZY);
    require(cudnn != nullptr, "the real cuDNN cannot be loaded");
    *static_cast<char***>(dlsym(cudnn, "environ")) = copy_of_environment();
    return cudnn;
  }();
  return dlsym(library, name);
}
#define REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

struct Notes {
  cudnnBackendDescriptorType_t type{};
  GraphWork work;
  GraphArray array;
  std::vector<std::int64_t> ids;
  std::vector<void*> pointers;
  void* workspace = nullptr;

  /// These two would need a driver.
  bool is_played() const {
    return type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR || type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;
  }
};

Notes& notes_on(Descriptor descriptor) {
  static std::mutex mutex;
  static auto& all = *new std::map<Descriptor, Notes>;
  const std::lock_guard lock(mutex);
  return all[descriptor];
}

void learn(GraphWork& work, const Notes& part) {
  if (part.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && part.ids[0] >= kFirstId)
    work.arrays[static_cast<int>(part.ids[0] - kFirstId)] = part.array;
  work.arrays.insert(part.work.arrays.begin(), part.work.arrays.end());
  work.result = std::max(work.result, part.work.result);
  work.is_causal |= part.work.is_causal;
  work.uses_tensor_cores |= part.work.uses_tensor_cores;
  for (const auto field : {&GraphWork::padding, &GraphWork::stride, &GraphWork::dilation})
    work.*field = std::max(work.*field, part.work.*field);
}

treadle::DType element_dtype(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return treadle::DType::Float16;
  if (type == CUDNN_DATA_BFLOAT16) return treadle::DType::BFloat16;
  return type == CUDNN_DATA_FLOAT ? treadle::DType::Float32 : treadle::DType::Float64;
}

void note(Notes& notes, cudnnBackendAttributeName_t name, std::int64_t count, const void* values) {
  const auto* numbers = static_cast<const std::int64_t*>(values);
  const auto* pointers = static_cast<void* const*>(values);
  const auto take = [&](auto& field) {
    std::copy_n(numbers, std::min<std::int64_t>(count, field.size()), field.begin());
  };
  switch (name) {
    case CUDNN_ATTR_TENSOR_DATA_TYPE:
      notes.array.dtype = element_dtype(*static_cast<const cudnnDataType_t*>(values));
      break;
    case CUDNN_ATTR_TENSOR_DIMENSIONS: take(notes.array.sizes); break;
    case CUDNN_ATTR_TENSOR_STRIDES: take(notes.array.strides); break;
    case CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS: take(notes.work.padding); break;
    case CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES: take(notes.work.stride); break;
    case CUDNN_ATTR_CONVOLUTION_DILATIONS: take(notes.work.dilation); break;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX: notes.work.result = 0; break;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW: notes.work.result = 1; break;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y: notes.work.result = 2; break;
    case CUDNN_ATTR_POINTWISE_MODE:
      notes.work.is_causal = *static_cast<const cudnnPointwiseMode_t*>(values) == CUDNN_POINTWISE_GEN_INDEX;
      break;
    case CUDNN_ATTR_TENSOR_UNIQUE_ID:
    case CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: notes.ids.assign(numbers, numbers + count); break;
    case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS: notes.pointers.assign(pointers, pointers + count); break;
    case CUDNN_ATTR_VARIANT_PACK_WORKSPACE: notes.workspace = *pointers; break;
    default: break;
  }
}

Descriptor described_device() {
  Descriptor device = nullptr;
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
  REAL(cudnnBackendSetAttribute)
  (device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(kDevice) + 1,
   std::string(kDevice).c_str());
  require(REAL(cudnnBackendFinalize)(device) == kSuccess, "cuDNN refuses the description of the device");
  return device;
}

/// Aborts if the kernels of `configuration` must not be run.
void check_choice(GraphWork& work, Descriptor configuration) {
  Descriptor engine = nullptr;
  std::int64_t count = 0;
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  REAL(cudnnBackendGetAttribute)(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                 static_cast<void*>(&engine));
  REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(),
                                 &count, notes.data());
  REAL(cudnnBackendDestroyDescriptor)(engine);
  for (const cudnnBackendNumericalNote_t note : std::span(notes).first(count)) {
    require(note != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && note != CUDNN_NUMERICAL_NOTE_FFT &&
                note != CUDNN_NUMERICAL_NOTE_WINOGRAD,
            "an unsuitable engine of cuDNN was chosen");
    work.uses_tensor_cores |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  }
}

}  // namespace

std::size_t cudnnGetVersion() { return CUDNN_VERSION; }
std::size_t cudnnGetCudartVersion() {
  const char* version = std::getenv("STAND_IN_CUDNN_CUDA");
  return version ? std::strtoul(version, nullptr, 10) : CUDA_VERSION;
}
const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }
void cudnnGetLastErrorString(char* message, std::size_t size) { REAL(cudnnGetLastErrorString)(message, size); }
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = new cudnnContext, kSuccess; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return handle->stream = stream, kSuccess; }
cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) { return *stream = handle->stream, kSuccess; }

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Descriptor* descriptor) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, descriptor);
  (notes_on(*descriptor) = {}).type = type;
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  notes_on(descriptor) = {};
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  Notes& notes = notes_on(descriptor);
  note(notes, name, count, values);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (Descriptor part : std::span(static_cast<const Descriptor*>(values), count)) {
      learn(notes.work, notes_on(part));
      if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) check_choice(notes.work, part);
    }
  }
  if (notes.is_played() || type == CUDNN_TYPE_HANDLE) return kSuccess;
  return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  static Descriptor device = described_device();
  const Notes& notes = notes_on(descriptor);
  if (notes.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    REAL(cudnnBackendSetAttribute)(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                   static_cast<const void*>(&device));
  return notes.is_played() ? kSuccess : REAL(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendGetAttribute(Descriptor descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room, std::int64_t* count,
                                       void* values) {
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
    return *static_cast<std::int64_t*>(values) = kWorkspaceBytes, kSuccess;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    for (Descriptor result : std::span(static_cast<Descriptor*>(values), room))
      learn(notes_on(result).work, notes_on(descriptor));
  }
  return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, count, values);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Descriptor plan, Descriptor pack) {
  GraphWork work = notes_on(plan).work;
  const Notes& given = notes_on(pack);
  for (std::size_t i = 0; i < given.ids.size(); ++i) {
    if (given.ids[i] == kFirstId - 1) work.scale = *static_cast<const float*>(given.pointers[i]);
    if (given.ids[i] >= kFirstId) work.arrays.at(static_cast<int>(given.ids[i] - kFirstId)).memory = given.pointers[i];
  }
  for (const auto& [role, array] : work.arrays) {
    require(reinterpret_cast<std::uintptr_t>(array.memory) % 16 == 0, "an argument of cuDNN is not aligned");
    require_device_memory(array.memory, array.extent() * itemsize(array.dtype));
  }
  require_device_memory(given.workspace, kWorkspaceBytes);
  enqueue(handle->stream, [work, workspace = given.workspace] {
    std::memset(workspace, 0xff, kWorkspaceBytes);
    work.result < 0 ? attend(work) : convolve(work);
  });
  return kSuccess;
}

// What cuDNN's front end asks of the CUDA runtime.

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  (*properties = {}).major = 9;
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(to), value, bytes, stream);
  return cudaSuccess;
}
