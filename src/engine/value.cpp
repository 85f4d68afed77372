#include "engine/value.hpp"

#include "engine/doubts.hpp"
#include "engine/recovery.hpp"

namespace treadle::engine {

Value::Value(DType dtype, int64_t size, Ref<Buffer> buffer) : size(size), dtype(dtype), buffer(std::move(buffer)) {}

Value::Value(DType dtype, int64_t size, Batch& batch, ir::NodeId node)
    : size(size), dtype(dtype), node(node), batch(&batch) {}

Value::~Value() = default;

}  // namespace treadle::engine
