// How each family of primitives runs for all the examples at once.

#include <algorithm>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/batching.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tensor/primitives.hpp"

namespace treadle {
namespace {

using engine::ResultType;
using engine::Source;
using engine::Value;
using ir::Family;
using ir::Prim;
using Results = SmallVector<Tensor, 4>;

class BatchedCall {
 public:
  BatchedCall(Device device, Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
              ir::Attributes attributes, Levels levels)
      : device_(device),
        prim_(prim),
        sources_(sources),
        types_(types),
        attributes_(std::move(attributes)),
        levels_(std::move(levels)),
        count_(numel(with_sizes_of(levels_, {}))) {}

  /// Each result has the examples first, in any shape.
  Results run() {
    switch (ir::family_of(prim_)) {
      case Family::Elementwise:
      case Family::Comparison:
      case Family::Update: return with_leading_dimensions();
      case Family::Reduction: attributes_[0] *= count_; return with_leading_dimensions();
      case Family::Matmul:
        return is_shared(1) && shape_of(1).size() == 2 ? matmul_of_rows() : with_leading_dimensions();
      case Family::Gather:
        return call(is_shared(0) ? Tensors{operand(0), merged(1)} : Tensors{merged(0), flat_starts()});
      case Family::Scatter: return call({merged(0), flat_starts(), merged(2)});
      case Family::Scan:
      case Family::Fourier: attributes_[0] *= count_; return with_merged_batches();
      case Family::Sort:
      case Family::Search:
      case Family::Pooling:
      case Family::Factorisation: return with_merged_batches();
      case Family::Convolution: return convolution();
      case Family::Input:
      case Family::Result:
      case Family::Empty:
      case Family::Composite: break;
    }
    ir::fail_unhandled(prim_);
  }

 private:
  bool is_shared(std::size_t i) const { return !sources_[i].value->examples; }
  const Shape& shape_of(std::size_t i) const { return *sources_[i].shape; }

  Tensor operand(std::size_t i) const {
    const Source& source = sources_[i];
    Layout layout =
        source.strides ? Layout{*source.shape, *source.strides, source.argument} : Layout::dense(*source.shape);
    return tensor_over(make_ref<Storage>(Ref(source.value)), std::move(layout), source.dtype, device_);
  }
  Tensor all_of(std::size_t i) const { return all_examples(operand(i), levels_); }

  /// The shape of the examples one after the other along the first dimension.
  Shape merged_shape(Shape shape) const {
    if (shape.empty()) return {count_};
    shape[0] *= count_;
    return shape;
  }
  Tensor merged(std::size_t i) const { return prim::reshape(all_of(i), merged_shape(shape_of(i))); }

  Results call(const Tensors& x, SmallVector<prim::ResultType, 4> results = {}) const {
    for (std::size_t i = results.size(); i < types_.size(); ++i)
      results.push_back({merged_shape(*types_[i].shape), types_[i].dtype});
    if (x.size() == 1) return prim::call(prim_, {x[0]}, results, attributes_);
    if (x.size() == 2) return prim::call(prim_, {x[0], x[1]}, results, attributes_);
    return prim::call(prim_, {x[0], x[1], x[2]}, results, attributes_);
  }

  /// For primitives whose operands may have any strides.
  Results with_leading_dimensions() const {
    std::vector<Layout> layouts(sources_.size());
    std::vector<Ref<Value>> values(sources_.size());
    std::vector<Source> lifted(sources_.begin(), sources_.end());
    for (std::size_t i = 0; i < lifted.size(); ++i) {
      Source& source = lifted[i];
      layouts[i].shape = with_sizes_of(levels_, *source.shape);
      source.shape = &layouts[i].shape;
      if (!source.value) continue;
      Tensor all = all_of(i);
      if (prim_ == Prim::Update && i == 0) all = prim::dense(all);
      if (prim_ == Prim::Update && i == 2) all = target_in(values[0], layout_of(all));
      layouts[i] = layout_of(all);
      source.value = (values[i] = impl(all).storage->value()).get();
      source.strides = covers(all, *source.value) ? nullptr : &layouts[i].strides;
      source.argument = layouts[i].offset;
    }
    const Shape shape = with_sizes_of(levels_, *types_[0].shape);
    check_shape(shape);
    const ResultType type{&shape, types_[0].dtype};
    Ref<Value> result;
    engine::record(device_, prim_, lifted, {&type, 1}, attributes_, &result);
    return {tensor_of(std::move(result), shape, type.dtype, device_)};
  }

  /// An update's target is a view of its base, which by now has a copy for every example.
  Tensor target_in(const Ref<Value>& base, Layout layout) const {
    std::copy_n(Layout::dense(with_sizes_of(levels_, {sources_[0].value->size})).strides.begin(), levels_.size(),
                layout.strides.begin());
    return tensor_over(make_ref<Storage>(base), std::move(layout), base->dtype, device_);
  }

  Results with_merged_batches() const {
    Tensors operands;
    for (std::size_t i = 0; i < sources_.size(); ++i) operands.push_back(merged(i));
    return call(operands);
  }

  Results matmul_of_rows() const { return call({prim::dense(merged(0)), operand(1)}); }

  /// The starts of all examples, counted in their merged arrays.
  Tensor flat_starts() const {
    const Tensor firsts =
        prim::binary(Prim::Mul, prim::iota({count_, 1}, DType::Int64, device_), numel(shape_of(0)), DType::Int64);
    return prim::binary(Prim::Add, prim::reshape(all_of(1), {count_, numel(shape_of(1))}), firsts, DType::Int64);
  }

  /// [a, b, c, ...] as [b, a, c, ...].
  static Tensor swapped(const Tensor& x, int64_t a, int64_t b) {
    const int64_t rest = x.numel() / a / b;
    const Tensor whole = prim::dense(x);
    return prim::copy(prim::alias(whole, {{b, a, rest}, {rest, b * rest, 1}, whole.storage_offset()}));
  }

  /// Where the examples have filters of their own, each is a further set of groups.
  Results convolution() {
    if (prim_ != Prim::ConvWeightGrad && is_shared(1)) return call({merged(0), operand(1)});
    ir::Window window = ir::Window::from(attributes_);
    window.groups *= count_;
    attributes_ = window.attributes();
    const auto wider = [&](Shape images) {
      images[1] *= count_;
      return images;
    };
    const auto as_channels = [&](std::size_t i) {
      return prim::reshape(swapped(all_of(i), count_, shape_of(i)[0]), wider(shape_of(i)));
    };
    if (prim_ == Prim::ConvWeightGrad) return call({as_channels(0), as_channels(1)});
    const Shape& shape = *types_[0].shape;
    return {swapped(call({as_channels(0), merged(1)}, {{wider(shape), types_[0].dtype}})[0], shape[0], count_)};
  }

  Device device_;
  Prim prim_;
  std::span<const Source> sources_;
  std::span<const ResultType> types_;
  ir::Attributes attributes_;
  Levels levels_;
  int64_t count_;
};

}  // namespace

void record_examples(Device device, Prim prim, std::span<const Source> sources, std::span<const ResultType> types,
                     const ir::Attributes& attributes, Ref<Value>* results) {
  Levels levels;
  for (const Source& source : sources) {
    if (source.value && source.value->examples) levels = joined(levels, examples_of(*source.value)->levels);
  }
  if (levels.empty()) return engine::record(device, prim, sources, types, attributes, results);
  const RowMajorResults row_major;
  const Results all = BatchedCall(device, prim, sources, types, attributes, levels).run();
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Tensor each = as_examples(prim::reshape(all[i], with_sizes_of(levels, *types[i].shape)), levels);
    results[i] = impl(each).storage->value();
  }
}

}  // namespace treadle
