#pragma once

#include <concepts>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "treadle/detail/layout.hpp"
#include "treadle/detail/ref.hpp"
#include "treadle/device.hpp"
#include "treadle/dtype.hpp"
#include "treadle/error.hpp"
#include "treadle/scalar.hpp"
#include "treadle/shape.hpp"

namespace treadle {

namespace detail {
/// The part of a tensor that inline code reads.
struct TensorHeader : Counted {
  TensorHeader(Layout layout, DType dtype, Device device) : layout(std::move(layout)), dtype(dtype), device(device) {}
  Layout layout;
  DType dtype;
  Device device;
  /// A trace has seen the tensor, and has to know if its sizes are read.
  bool is_traced = false;
};
struct TensorAccess;
}  // namespace detail

class Operand;
class Tensor;

namespace detail {
/// While this lives, no other thread writes to the storage of `target`. One thread's may nest.
class WriteTurn {
 public:
  explicit WriteTurn(const Tensor& target);
  WriteTurn(const WriteTurn&) = delete;
  WriteTurn& operator=(const WriteTurn&) = delete;
  ~WriteTurn();

 private:
  /// Null unless this turn is the outermost.
  Ref<Counted> storage_;
};
}  // namespace detail

/// The order of a tensor's dimensions in memory.
enum class MemoryFormat : std::uint8_t {
  Preserve,        ///< that of the input
  Contiguous,      ///< row-major
  ChannelsLast,    ///< NHWC, for a tensor of shape NCHW
  ChannelsLast3d,  ///< NDHWC, for one of shape NCDHW
};

/// A strided view of a storage, with its place in the autograd graph. Copies of a `Tensor` are the same tensor, as in
/// Python, so `const` protects the handle and not the elements. Ops are free functions: see `treadle/ops.hpp`.
class Tensor {
 public:
  /// No tensor: Python's `None`. Only `defined()` may be called on it.
  Tensor() = default;

  bool defined() const { return static_cast<bool>(header_); }
  /// Python's `is`: a view or a clone is another tensor.
  bool is_same(const Tensor& other) const { return header_ == other.header_; }

  const Shape& shape() const { return layout().shape; }
  const Strides& strides() const { return layout().strides; }
  /// Where in the storage the first element lies, in elements.
  int64_t storage_offset() const { return layout().offset; }
  DType dtype() const { return header().dtype; }
  Device device() const { return header().device; }
  int64_t dim() const { return static_cast<int64_t>(header().layout.shape.size()); }
  int64_t numel() const { return treadle::numel(shape()); }
  /// A negative `dim` counts from the end.
  int64_t size(int64_t dim) const;
  /// Whether the elements lie in row-major order, with no gaps.
  bool is_contiguous() const { return layout().is_contiguous(); }
  bool is_contiguous(MemoryFormat format) const;

  // Reading runs the pending work that the values depend on.

  /// The value of a tensor of one element.
  Scalar item() const;
  template <class T>
  T item() const {
    return item().as<T>();
  }
  /// Writes the elements, converted to `dtype`, to host memory in row-major order.
  void read(void* destination, DType dtype) const;
  /// The elements, converted to `T`, in row-major order.
  template <class T>
  std::vector<T> to_vector() const {
    static_assert(!std::is_same_v<T, bool>, "vector<bool> is packed: read uint8_t instead");
    std::vector<T> values(numel());
    read(values.data(), dtype_of<T>());
    return values;
  }

  /// A differentiable conversion; the tensor itself if nothing changes.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor cpu() const { return to(kCpu); }

  // Writing in place. Each write is one step, so threads may write to one tensor.

  /// Broadcasts `source`, and converts its dtype and device.
  const Tensor& copy_(const Operand& source) const;
  const Tensor& fill_(const Operand& value) const;
  const Tensor& zero_() const;
  /// The in-place form of any op: `x.update_([](const Tensor& x) { return relu(x); })`.
  template <std::invocable<const Tensor&> Op>
  const Tensor& update_(Op&& op) const {
    const detail::WriteTurn turn(*this);
    return finish_update(std::forward<Op>(op)(begin_update()));
  }

  // Autograd; more is in `treadle/autograd.hpp`.

  bool requires_grad() const;
  const Tensor& requires_grad_(bool requires_grad = true) const;
  bool is_leaf() const;
  /// The name of the derivative that made this tensor, such as "MulBackward0"; empty for a leaf.
  std::string grad_fn() const;
  /// Undefined until a backward pass reaches the tensor.
  Tensor grad() const;
  /// An undefined `grad` clears it.
  void set_grad(const Tensor& grad) const;
  /// Makes a tensor that is no leaf keep its gradient too.
  void retain_grad() const;
  /// Adds to the `grad()` of every leaf. `gradient` has this shape, and may be left out for one real element.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  /// The same elements, outside the graph.
  Tensor detach() const;
  /// As `detach`, and writes to the result are hidden from the check on saved tensors.
  Tensor data() const;
  /// Points this tensor at the elements of `other`. Its earlier views stay where they were.
  void set_data(const Tensor& other) const;

 private:
  friend struct detail::TensorAccess;

  explicit Tensor(detail::Ref<detail::TensorHeader> header) : header_(std::move(header)) {}

  detail::TensorHeader& header() const {
    if (!header_) [[unlikely]]
      fail_undefined();
    return *header_;
  }
  const detail::Layout& layout() const {
    if (header().is_traced) [[unlikely]]
      note_sizes_read();
    return header_->layout;
  }
  [[noreturn]] static void fail_undefined();
  void note_sizes_read() const;
  Tensor begin_update() const;
  const Tensor& finish_update(const Tensor& result) const;

  detail::Ref<detail::TensorHeader> header_;
};

using Tensors = std::vector<Tensor>;

/// A parameter that takes a tensor or a plain number. Like `string_view`, it does not own the tensor.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> Number>
  Operand(const Number& number) : scalar_(number) {}

  bool is_tensor() const { return tensor_ != nullptr; }
  /// Only if `is_tensor()`; otherwise the value is `scalar()`.
  const Tensor& tensor() const { return *tensor_; }
  const Scalar& scalar() const { return scalar_; }
  DType dtype() const { return tensor_ ? tensor_->dtype() : scalar_.dtype(); }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_;
};

/// How to make a new tensor: `zeros({2, 3}, {.device = "cuda"})`. What is not given comes from the op, or else from
/// `default_dtype()` and `default_device()`.
struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
  std::optional<MemoryFormat> memory_format{};
};

/// The text that PyTorch prints for the same tensor.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace treadle
