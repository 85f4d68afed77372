#include "ir/verify.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::ir {
namespace {

using enum DType;

/// LAPACK counts in 32 bits: the sides of any matrix, and the workspace, a few times the square of the shorter side, of
/// one that is factorised by iteration.
constexpr int64_t kLongestSide = INT32_MAX / 2;
constexpr int64_t kLongestShorterSide = 20'000;

void require(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::Value, std::string(rule));
}

bool is_within(int64_t value, int64_t lowest, int64_t highest) { return value >= lowest && value <= highest; }
bool is_flag(int64_t value) { return value == 0 || value == 1; }
bool is_known(DType dtype) { return static_cast<int>(dtype) < kNativeDTypeCount; }
bool is_wide_integer(DType dtype) { return dtype == Int32 || dtype == Int64; }
bool is_wide_float(DType dtype) { return dtype == Float32 || dtype == Float64; }
bool is_arithmetic(DType dtype) { return is_wide_integer(dtype) || is_wide_float(dtype); }
bool is_known(Prim prim) {
  return static_cast<std::size_t>(prim) < std::size(kPrimitives) && info(prim).wire_id != kNeverSent;
}

bool is_in(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Any: return true;
    case Domain::Arithmetic: return is_arithmetic(dtype);
    case Domain::ArithmeticOrHalf: return is_arithmetic(dtype) || is_half(dtype);
    case Domain::Bits: return dtype == Bool || is_wide_integer(dtype);
    case Domain::WideFloat: return is_wide_float(dtype);
    case Domain::Float: return is_wide_float(dtype) || is_half(dtype);
    case Domain::Lapack: return is_wide_float(real_dtype(dtype));
    case Domain::Own: break;
  }
  return false;
}

bool has_rank_for(Family family, const Shape& first) {
  if (family == Family::Sort || family == Family::Search) return first.size() == 2;
  if (family == Family::Matmul) return first.size() >= 2;
  if (family == Family::Convolution) return first.size() == 4;
  if (family == Family::Pooling || family == Family::Fourier) return first.size() == 3;
  return family != Family::Factorisation || (first.size() == 3 && std::max(first[1], first[2]) <= kLongestSide);
}

/// What holds for an operand of any primitive.
void verify_use(const Graph& graph, NodeId reader, const Use& use, std::size_t argument_count, OffsetBounds& bounds) {
  require(is_known(use.dtype), "an operand has an unknown dtype");
  verify_shape(use.shape());
  require(use.layout.strides.size() == use.shape().size() && use.layout.offset == 0,
          "an operand's strides do not fit its shape");
  require(is_within(use.argument, use.is_scalar() ? 0 : kNone, static_cast<int64_t>(argument_count) - 1),
          "an operand names an argument that is not there");
  if (use.is_scalar()) return require(itemsize(use.dtype) <= sizeof(Word), "a scalar does not fit an argument");

  require(is_within(use.node, 0, reader - 1), "an operand is no earlier node");
  require(use.dtype == graph[use.node].dtype, "an operand has not the dtype of its source");
  const int64_t size = numel(graph[use.node].shape);
  if (use.is_whole()) {
    return require(numel(use.shape()) == size && use.layout == Layout::dense(use.shape()),
                   "an operand without an offset is not all of its source");
  }
  const int64_t least_stride = graph[reader].prim == Prim::Copy ? -kMostShapeElements : 0;
  int64_t before = 0;
  int64_t after = 0;
  for (std::size_t d = 0; d < use.shape().size(); ++d) {
    const int64_t stride = use.layout.strides[d];
    const int64_t steps = use.shape()[d] - 1;
    require(is_within(stride, least_stride, kMostShapeElements), "a stride is out of range");
    require(steps == 0 || std::abs(stride) <= (size - 1 - before - after) / steps, "a view is larger than its source");
    (stride < 0 ? before : after) += steps * std::abs(stride);
  }
  bounds.add(use.argument, before, size - 1 - after);
}

/// The rules of one primitive, whose results and operands are sound in themselves.
class Signature {
 public:
  Signature(const Graph& graph, NodeId id) : node_(graph[id]), results_(&graph[id], result_count(graph, id)) {}

  void verify() const {
    const Prim prim = node_.prim;
    require(results_.size() == 1 || prim == Prim::MaxPool || is_factorisation(prim), "it has only one result");
    require(node_.operands.size() == info(prim).arity, "the number of operands is wrong");
    if (is_reduction(prim) || is_optional(prim))
      require(std::ranges::none_of(node_.operands, &Use::is_scalar), "it takes arrays");
    if (is_optional(prim)) {
      verify_first_operand(prim, dtype(0), shape(0));
      for (const Use& use : node_.operands)
        require(prim == Prim::Matmul || use.layout.is_contiguous(), "its operands must be contiguous");
    }
    switch (family_of(prim)) {
      case Family::Input:
      case Family::Empty: return has_attributes(0);
      case Family::Elementwise:
      case Family::Comparison: return elementwise();
      case Family::Reduction:
      case Family::Scan: return fold();
      case Family::Update: return update();
      case Family::Gather:
      case Family::Scatter: return runs();
      case Family::Sort:
      case Family::Search: return sorting();
      case Family::Matmul: return matmul();
      case Family::Convolution: return convolution();
      case Family::Pooling: return pooling();
      case Family::Factorisation: return factorisation();
      case Family::Fourier: return fourier();
      case Family::Result:
      case Family::Composite: fail_unhandled(prim);
    }
  }

 private:
  struct Type {
    DType dtype;
    Shape shape;
  };

  DType dtype(std::size_t operand) const { return node_.operands[operand].dtype; }
  const Shape& shape(std::size_t operand) const { return node_.operands[operand].shape(); }
  int64_t attribute(std::size_t index) const { return node_.attributes[index]; }

  void has_attributes(std::size_t count) const {
    require(node_.attributes.size() == count, "the number of attributes is wrong");
  }
  static void dtypes(bool fit) { require(fit, "the dtypes do not fit"); }
  static void shapes(bool fit) { require(fit, "the shapes do not fit"); }
  static void attributes(bool fit) { require(fit, "an attribute is out of range"); }
  void gives(const std::vector<Type>& types) const {
    require(results_.size() == types.size(), "the number of results is wrong");
    for (std::size_t i = 0; i < types.size(); ++i) {
      dtypes(results_[i].dtype == types[i].dtype);
      shapes(results_[i].shape == types[i].shape);
    }
  }

  void elementwise() const {
    const Prim prim = node_.prim;
    const DType result = node_.dtype;
    has_attributes(prim == Prim::Check ? 1 : 0);
    for (const Use& use : node_.operands) shapes(use.shape() == node_.shape);
    const auto all_are = [&](DType wanted) {
      return std::ranges::all_of(node_.operands, [&](const Use& use) { return use.dtype == wanted; });
    };
    switch (prim) {
      case Prim::Cast:
        dtypes(result != dtype(0) && !is_complex(result) && !is_complex(dtype(0)));
        return dtypes(!(is_half(result) || is_half(dtype(0))) || result == Float32 || dtype(0) == Float32);
      case Prim::Iota:
      case Prim::Random:
        require(std::ranges::all_of(node_.operands, &Use::is_scalar), "it takes scalars");
        return dtypes(is_wide_integer(result) && all_are(Int64));
      case Prim::Select: return dtypes(dtype(0) == Bool && dtype(1) == result && dtype(2) == result);
      case Prim::Check:
        attributes(attribute(0) > 0);
        return dtypes(is_wide_integer(result) && dtype(0) == result && dtype(1) == Bool);
      case Prim::Real:
      case Prim::Imag: return dtypes(is_complex(dtype(0)) && result == real_dtype(dtype(0)));
      case Prim::Complex: return dtypes(is_complex(result) && all_are(real_dtype(result)));
      default: break;
    }
    dtypes(is_in(info(prim).domain, dtype(0)) && all_are(dtype(0)) &&
           result == (is_comparison(prim) ? Bool : dtype(0)));
  }

  void fold() const {
    has_attributes(3);
    verify_shape(node_.attributes);
    const Fold fold = Fold::from(node_.attributes);
    dtypes(is_arithmetic(node_.dtype) && dtype(0) == node_.dtype);
    shapes(numel(shape(0)) == numel(node_.attributes));
    shapes(numel(node_.shape) == (is_reduction(node_.prim) ? fold.outer * fold.inner : numel(shape(0))));
  }

  void fourier() const {
    has_attributes(node_.prim == Prim::Fft ? 4 : 3);
    const auto [outer, length, inner] = Fold::from(node_.attributes);
    const Shape signal{outer, length, inner};
    const Shape spectrum{outer, node_.prim == Prim::Fft ? length : length / 2 + 1, inner};
    const bool is_inverse = node_.prim == Prim::InverseRealFft;
    verify_shape(signal);
    dtypes(is_complex(dtype(0)) == (node_.prim != Prim::RealFft));
    shapes(shape(0) == (is_inverse ? spectrum : signal));
    gives({is_inverse ? Type{real_dtype(dtype(0)), signal} : Type{complex_dtype(dtype(0)), spectrum}});
  }

  void update() const {
    has_attributes(0);
    const Use& base = node_.operands[0];
    const Use& target = node_.operands[2];
    require(base.is_whole() && target.node == base.node, "the target must be a view of a whole base");
    require(!may_overlap_itself(target.layout), "the target overlaps itself");
    dtypes(dtype(0) == node_.dtype && dtype(1) == node_.dtype);
    shapes(shape(1) == shape(2) && numel(node_.shape) == numel(shape(0)));
  }

  void runs() const {
    const bool puts = node_.prim == Prim::Scatter;
    has_attributes(puts ? 2 : 1);
    const int64_t length = attribute(0);
    attributes(is_within(length, 1, numel(shape(0))) && (!puts || is_within(attribute(1), 0, int64_t(Combine::Min))));
    dtypes(dtype(0) == node_.dtype && dtype(1) == Int64);
    const int64_t moved = numel(puts ? shape(2) : node_.shape);
    shapes(moved % length == 0 && moved / length == numel(shape(1)));
    if (!puts) return;
    dtypes(dtype(2) == node_.dtype && (Combine(attribute(1)) == Combine::Assign || is_arithmetic(node_.dtype)));
    shapes(numel(node_.shape) == numel(shape(0)));
  }

  void sorting() const {
    if (node_.prim == Prim::ArgSort) {
      has_attributes(2);
      attributes(is_within(attribute(1), 1, shape(0)[1]));
      shapes(shape(0)[1] <= INT32_MAX);
    } else {
      has_attributes(1);
      dtypes(dtype(1) == dtype(0));
      shapes(shape(1).size() == 2 && shape(1)[0] == shape(0)[0]);
    }
    attributes(is_flag(attribute(0)));
    gives({{Int64, node_.operands.back().shape()}});
  }

  void matmul() const {
    has_attributes(1);
    attributes(is_flag(attribute(0)));
    dtypes(dtype(1) == dtype(0));
    const std::size_t rows = shape(0).size() - 2;
    shapes(shape(1).size() == shape(0).size() && shape(1)[rows] == shape(0).back() &&
           std::equal(shape(0).begin(), shape(0).begin() + rows, shape(1).begin()));
    for (const Use& use : node_.operands) require(is_matrix(use.layout), "a matrix has no adjacent rows or columns");
    Shape product = shape(0);
    product.back() = shape(1).back();
    gives({{dtype(0), product}});
  }

  Window window() const {
    const Window window = Window::from(node_.attributes);
    for (int d = 0; d < 2; ++d) {
      attributes(is_within(window.size[d], 1, INT32_MAX) && is_within(window.stride[d], 1, INT32_MAX) &&
                 is_within(window.dilation[d], 1, INT32_MAX) && is_within(window.padding[d], 0, INT32_MAX));
    }
    attributes(window.groups >= 1 && is_flag(node_.attributes.back()));
    return window;
  }

  /// How much of the padded input lies beyond the last window; negative if that sticks out.
  static int64_t left_over(const Window& window, int d, int64_t input, int64_t output) {
    shapes(output - 1 <= (input + 2 * window.padding[d]) / window.stride[d]);
    const int64_t span = (window.size[d] - 1) * window.dilation[d] + 1;
    return input + 2 * window.padding[d] - span - (output - 1) * window.stride[d];
  }

  void convolution() const {
    has_attributes(10);
    const Window window = this->window();
    dtypes(dtype(1) == dtype(0) && node_.dtype == dtype(0));
    shapes(shape(1).size() == 4 && node_.shape.size() == 4);
    const Prim prim = node_.prim;
    const Shape& input = prim == Prim::ConvInputGrad ? node_.shape : shape(0);
    const Shape& weight = prim == Prim::ConvWeightGrad ? node_.shape : shape(1);
    const Shape& output = prim == Prim::Conv ? node_.shape : shape(prim == Prim::ConvInputGrad ? 0 : 1);
    shapes(output[0] == input[0] && output[1] == weight[0] && output[1] % window.groups == 0);
    shapes(input[1] % window.groups == 0 && input[1] / window.groups == weight[1]);
    for (int d = 0; d < 2; ++d) {
      // A transposed convolution may pad its result by less than a dilation.
      const int64_t most = std::max(window.stride[d], window.dilation[d]) - 1;
      shapes(weight[2 + d] == window.size[d] && is_within(left_over(window, d, input[2 + d], output[2 + d]), 0, most));
    }
  }

  void pooling() const {
    const Prim prim = node_.prim;
    has_attributes(10);
    const Window window = this->window();
    const bool is_forward = prim == Prim::MaxPool || prim == Prim::SumPool;
    const Shape& input = is_forward ? shape(0) : node_.shape;
    const Shape& output = is_forward ? node_.shape : shape(0);
    dtypes(node_.dtype == dtype(0));
    shapes(node_.shape.size() == 3 && output[0] == input[0]);
    for (int d = 0; d < 2; ++d) {
      attributes(window.groups == 1 && window.padding[d] <= window.size[d] / 2);
      shapes(std::abs(left_over(window, d, input[1 + d], output[1 + d])) < window.stride[d]);
      shapes((output[1 + d] - 1) * window.stride[d] < input[1 + d] + window.padding[d]);
    }
    if (prim == Prim::SumPool || prim == Prim::SumPoolGrad) return;
    shapes(input[1] * input[2] <= INT32_MAX);
    if (is_forward) return gives({{node_.dtype, output}, {Int32, output}});
    dtypes(dtype(1) == Int32);
    shapes(shape(1) == output);
  }

  void factorisation() const {
    const Prim prim = node_.prim;
    const DType element = dtype(0);
    const int64_t batch = shape(0)[0];
    const int64_t m = shape(0)[1];
    const int64_t n = shape(0)[2];
    const int64_t k = std::min(m, n);
    const Type same{element, shape(0)};
    const Type status{Int32, {batch}};
    attributes(std::ranges::all_of(node_.attributes, is_flag));
    shapes(m == n || prim == Prim::Qr || prim == Prim::Svd || (prim == Prim::Lu && node_.attributes.empty()));
    switch (prim) {
      case Prim::Lu:
        has_attributes(node_.attributes.empty() ? 0 : 1);
        return gives({same, {Int32, {batch, k}}, status});
      case Prim::Cholesky: has_attributes(0); return gives({same, status});
      case Prim::TriangularSolve:
        has_attributes(2);
        verify_first_operand(prim, dtype(1), shape(1));
        dtypes(dtype(1) == element);
        shapes(shape(1)[0] == batch && shape(1)[1] == n);
        return gives({{element, shape(1)}});
      case Prim::Qr: {
        has_attributes(0);
        const int64_t q = node_.shape == Shape{batch, m, m} ? m : k;
        return gives({{element, {batch, m, q}}, {element, {batch, q, n}}});
      }
      default: has_attributes(1);
    }
    shapes(k <= kLongestShorterSide);
    const Type values{prim == Prim::Eig ? complex_dtype(element) : real_dtype(element), {batch, k}};
    if (!attribute(0)) return gives({values, status});
    if (prim != Prim::Svd) return gives({values, {prim == Prim::Eig ? values.dtype : element, shape(0)}, status});
    const bool is_full =
        results_.size() > 2 && results_[1].shape == Shape{batch, m, m} && results_[2].shape == Shape{batch, n, n};
    gives({values, {element, {batch, m, is_full ? m : k}}, {element, {batch, is_full ? n : k, n}}, status});
  }

  const Node& node_;
  std::span<const Node> results_;
};

/// Calls `check(id)` for each node, and adds the node to what that throws.
template <class Check>
void for_each_node(const Graph& graph, const Check& check) {
  for (NodeId id = 0; id < std::ssize(graph); ++id) {
    try {
      check(id);
    } catch (const Error& error) {
      const Prim prim = graph[id].prim;
      fail(ErrorKind::Value, "node {} ({}): {}", id, is_known(prim) ? to_string(prim) : "?", error.what());
    }
  }
}

}  // namespace

void OffsetBounds::verify(std::span<const Word> arguments) const {
  if (arguments.size() != argument_count_)
    fail(ErrorKind::Value, "there are {} arguments in place of {}", arguments.size(), argument_count_);
  for (const auto& [argument, lowest, highest] : bounds_) {
    if (!is_within(arguments[argument], lowest, highest))
      fail(ErrorKind::Value, "the offset {} is outside [{}, {}]", arguments[argument], lowest, highest);
  }
}

void verify_shape(const Shape& shape) {
  require(shape.size() <= kMostShapeDimensions, "a shape has too many dimensions");
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(is_within(size, 1, kMostShapeElements / count), "a shape has no elements, or too many");
    count *= size;
  }
}

void verify_first_operand(Prim prim, DType dtype, const Shape& shape) {
  require(is_known(prim) && is_optional(prim), "the primitive is not one that stands alone");
  require(is_known(dtype), "the dtype is unknown");
  verify_shape(shape);
  require(is_in(info(prim).domain, dtype), "the dtype of the first operand does not fit");
  require(has_rank_for(family_of(prim), shape), "the shape of the first operand does not fit");
}

OffsetBounds verify(const Graph& graph, std::size_t argument_count) {
  OffsetBounds bounds(argument_count);
  for_each_node(graph, [&](NodeId id) {
    const Node& node = graph[id];
    require(is_known(node.prim) && is_known(node.dtype), "the primitive or the dtype is unknown");
    verify_shape(node.shape);
    for (const Use& use : node.operands) verify_use(graph, id, use, argument_count, bounds);
  });
  for_each_node(graph, [&](NodeId id) {
    const Node& node = graph[id];
    if (node.prim != Prim::Result) return Signature(graph, id).verify();
    require(id > 0 && node.operands.empty() && node.attributes.empty(), "it must follow a primitive, and take nothing");
  });
  return bounds;
}

}  // namespace treadle::ir
