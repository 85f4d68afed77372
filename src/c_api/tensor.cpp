#include "c_api/boundary.hpp"
#include "core/geometry.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

using namespace treadle;
using namespace treadle::c_api;

namespace {

void check_buffer(const void* data, size_t bytes, const Shape& shape, DType dtype) {
  const auto count = static_cast<size_t>(numel(shape));
  if (bytes % itemsize(dtype) != 0 || bytes / itemsize(dtype) != count) {
    fail(ErrorKind::Value, "the shape {} has {} elements of {}, at {} bytes each, but the data has {} bytes", shape,
         count, dtype, itemsize(dtype), bytes);
  }
  required_array(static_cast<const char*>(data), bytes, "data");
}

}  // namespace

size_t treadle_dtype_size(treadle_dtype dtype) {
  return dtype >= 0 && dtype < kDTypeCount ? itemsize(static_cast<DType>(dtype)) : 0;
}

treadle_status treadle_tensor_create(const void* data, size_t bytes, treadle_dtype dtype, const int64_t* shape,
                                     size_t rank, treadle_tensor** tensor) {
  return guarded([&] {
    treadle_tensor*& made = cleared(tensor, "tensor");
    const DType element = dtype_from(dtype);
    const Shape sizes = shape_of(shape, rank, "shape");
    check_shape(sizes);
    check_buffer(data, bytes, sizes, element);
    made = new treadle_tensor(from_host(data, sizes, element));
  });
}

void treadle_tensor_free(treadle_tensor* tensor) { delete tensor; }

treadle_status treadle_tensor_dtype(const treadle_tensor* tensor, treadle_dtype* dtype) {
  return guarded([&] { required(dtype, "dtype") = static_cast<treadle_dtype>(tensor_of(tensor).dtype()); });
}

treadle_status treadle_tensor_shape(const treadle_tensor* tensor, const int64_t** shape, size_t* rank) {
  return guarded([&] {
    const Shape& sizes = tensor_of(tensor).shape();
    required(shape, "shape") = sizes.data();
    required(rank, "rank") = sizes.size();
  });
}

treadle_status treadle_tensor_numel(const treadle_tensor* tensor, size_t* count) {
  return guarded([&] { required(count, "count") = tensor_of(tensor).numel(); });
}

treadle_status treadle_tensor_device(const treadle_tensor* tensor, const char** name) {
  return guarded([&] { required(name, "name") = name_of(tensor_of(tensor).device()); });
}

treadle_status treadle_tensor_read(const treadle_tensor* tensor, treadle_dtype dtype, void* data, size_t bytes) {
  return guarded([&] {
    check_buffer(data, bytes, tensor_of(tensor).shape(), dtype_from(dtype));
    tensor_of(tensor).read(data, dtype_from(dtype));
  });
}

treadle_status treadle_tensor_to(const treadle_tensor* tensor, const char* device, treadle_tensor** result) {
  return guarded([&] {
    treadle_tensor*& made = cleared(result, "result");
    const NoGrad no_grad;
    made = new treadle_tensor(tensor_of(tensor).to(Device(required_text(device, "device"))));
  });
}

treadle_status treadle_tensor_to_string(const treadle_tensor* tensor, char** text) {
  return guarded([&] {
    char*& made = cleared(text, "text");
    made = copy_of(to_string(tensor_of(tensor)));
  });
}
