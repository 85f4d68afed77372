#include "program/free_sizes.hpp"

#include <algorithm>

#include "program/program.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::program {
namespace {

using Shapes = std::vector<Shape>;

/// Each costs up to nine runs.
constexpr std::size_t kMostDimensions = 64;

struct Axis {
  std::size_t input;
  std::size_t dim;
};

class Prober {
 public:
  Prober(const Code& code, const Tensors& examples) : program_(jit::make_program(code, DeviceType::Meta)) {
    for (const Tensor& example : examples) {
      for (std::size_t dim = 0; dim < example.shape().size(); ++dim) axes_.push_back({traced_.size(), dim});
      traced_.push_back(example.shape());
      dtypes_.push_back(example.dtype());
      found_.inputs.emplace_back(example.dim(), FreeSizes::kFixed);
    }
  }

  std::optional<FreeSizes> find() && {
    const std::optional<Shapes> outputs = axes_.size() > kMostDimensions ? std::nullopt : run(traced_);
    if (!outputs) return std::nullopt;
    outputs_ = *outputs;
    for (const Shape& shape : outputs_) found_.outputs.emplace_back(shape.size(), FreeSizes::kFixed);
    for (const Axis axis : axes_) {
      if (!is_fixed(axis)) continue;
      // A size may have to change with its like, as that of a mask does with that of the ids.
      const auto is_equal = [&](Axis other) { return is_fixed(other) && size_of(other) == size_of(axis); };
      const auto is_itself = [&](Axis other) { return other.input == axis.input && other.dim == axis.dim; };
      const auto is_aligned = [&](Axis other) { return other.dim == axis.dim && is_equal(other); };
      // A size of 1 may change alone by broadcasting, but is meant to change with the others.
      const bool is_one = size_of(axis) == 1;
      (is_one && try_sizes(is_aligned)) || try_sizes(is_itself) || try_sizes(is_aligned) || try_sizes(is_equal);
    }
    return std::move(found_);
  }

 private:
  int64_t size_of(Axis axis) const { return traced_[axis.input][axis.dim]; }
  bool is_fixed(Axis axis) const { return found_.inputs[axis.input][axis.dim] == FreeSizes::kFixed; }

  std::optional<Shapes> run(const Shapes& shapes) const try {
    Tensors inputs;
    for (const Shape& shape : shapes)
      inputs.push_back(empty(shape, {.dtype = dtypes_[inputs.size()], .device = DeviceType::Meta}));
    Shapes results;
    for (const Tensor& output : program_.run(inputs)) results.push_back(output.shape());
    return results;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Interrupted) throw;
    return std::nullopt;
  }

  bool try_sizes(const std::function<bool(Axis)>& is_chosen) {
    std::vector<Axis> chosen;
    std::ranges::copy_if(axes_, std::back_inserter(chosen), is_chosen);
    const int64_t traced = size_of(chosen.front());
    bool is_free = false;
    for (const int64_t size : {traced < INT32_MAX ? 2 * traced : 0, traced + 1, traced / 2}) {
      Shapes shapes = traced_;
      for (const Axis axis : chosen) shapes[axis.input][axis.dim] = size;
      // A size of 1 broadcasts, and so proves nothing.
      const std::optional<Shapes> outputs = size > 1 ? run(shapes) : std::nullopt;
      if (outputs && std::ranges::equal(*outputs, outputs_, {}, &Shape::size, &Shape::size)) {
        note_outputs(*outputs, traced, size);
        is_free = true;
      }
    }
    if (!is_free) return false;
    for (const Axis axis : chosen) found_.inputs[axis.input][axis.dim] = free_count_;
    ++free_count_;
    return true;
  }

  void note_outputs(const Shapes& outputs, int64_t traced, int64_t size) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      for (std::size_t dim = 0; dim < outputs[i].size(); ++dim) {
        int64_t& which = found_.outputs[i][dim];
        if (outputs[i][dim] == outputs_[i][dim] && which != free_count_) continue;
        const bool follows = outputs[i][dim] == size && outputs_[i][dim] == traced;
        which = follows && (which == FreeSizes::kFixed || which == free_count_) ? free_count_ : FreeSizes::kDerived;
      }
    }
  }

  jit::Program program_;
  std::vector<Axis> axes_;
  std::vector<DType> dtypes_;
  Shapes traced_;
  Shapes outputs_;
  FreeSizes found_;
  int64_t free_count_ = 0;
};

}  // namespace

std::optional<FreeSizes> find_free_sizes(const Code& code, const Tensors& examples) {
  bool loops = false;
  for_each_call(code.body, [&](const Call& call) { loops |= call.op->name == "counted_loop"; });
  if (loops) return std::nullopt;
  const Untraced untraced;
  const NoGrad no_grad;
  const KeptRandomState random_state;
  return Prober(code, examples).find();
}

std::optional<FreeSizes> find_free_sizes(const Code& code) {
  Tensors examples;
  for (const Port& port : code.inputs) {
    if (!port.is_known || std::ranges::count(port.shape, -1) > 0) return std::nullopt;
    examples.push_back(empty(port.shape, {.dtype = port.dtype, .device = DeviceType::Meta}));
  }
  return find_free_sizes(code, examples);
}

}  // namespace treadle::program
