#include "program/replay.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/base.hpp"
#include "core/fail.hpp"
#include "door/door.hpp"
#include "tensor/order.hpp"
#include "treadle/modes.hpp"

namespace treadle::program {
namespace {

using table::Boxed;
using table::Type;
using Arguments = SmallVector<Boxed, 12>;

/// A value in the frame of one run of a block.
struct Slot {
  std::int32_t index = 0;
  bool is_tensor = true;
};

/// A value that goes into an argument, or into one item of it.
struct Read {
  static constexpr std::int32_t kWhole = -1;

  Slot slot;
  std::size_t argument = 0;
  std::int32_t item = kWhole;
};

struct NestedBlock {
  std::size_t argument = 0;
  std::shared_ptr<const Routine> routine;
  /// Where its captures are in the enclosing frame.
  std::vector<Slot> captures;
};

struct Step {
  /// Without its arguments and results.
  Call call;
  /// The arguments, with gaps for what a run fills in.
  Values constants;
  std::vector<Read> reads;
  std::vector<NestedBlock> blocks;
  std::vector<Slot> results;
  /// The slots that no later step reads, and the results that none does.
  std::vector<std::int32_t> last_reads;
  std::vector<std::int32_t> unused_results;
};

/// The table's unboxing trusts the types of arguments, so no value enters a frame unchecked.
void store(Values& frame, Slot slot, Boxed value) {
  if (slot.is_tensor ? !std::holds_alternative<Tensor>(value) : !std::holds_alternative<Scalar>(value))
    fail(ErrorKind::Type, "the program expects {} where it got none", slot.is_tensor ? "a tensor" : "a number");
  frame[slot.index] = std::move(value);
}

void store_results(Values& frame, std::span<const Slot> slots, Boxed result) {
  const auto store_all = [&](auto&& items) {
    if (items.size() != slots.size())
      fail("it gave {} results, but the program expects {}", items.size(), slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) store(frame, slots[i], std::move(items[i]));
  };
  if (std::holds_alternative<Tensor>(result) || std::holds_alternative<Scalar>(result)) {
    store_all(std::span(&result, 1));
  } else if (auto* tensors = std::get_if<Tensors>(&result)) {
    store_all(*tensors);
  } else if (const auto* dims = std::get_if<Dims>(&result)) {
    store_all(std::vector<Scalar>(dims->begin(), dims->end()));
  } else if (const auto* floats = std::get_if<std::vector<double>>(&result)) {
    store_all(std::vector<Scalar>(floats->begin(), floats->end()));
  } else {
    store_all(Values());
  }
}

Boxed list_of(Type type, std::size_t size) {
  if (type == Type::Ints) return Dims(Shape(size, 0));
  return type == Type::Floats ? Boxed(std::vector<double>(size)) : Boxed(Tensors(size));
}

void set_item(Boxed& list, std::size_t index, const Boxed& item) {
  if (auto* dims = std::get_if<Dims>(&list)) {
    (*dims)[index] = std::get<Scalar>(item).integer();
  } else if (auto* floats = std::get_if<std::vector<double>>(&list)) {
    (*floats)[index] = std::get<Scalar>(item).real();
  } else if (!std::holds_alternative<std::monostate>(item)) {
    std::get<Tensors>(list)[index] = std::get<Tensor>(item);
  }
}

Boxed call_in_place(const table::Op& op, Arguments& arguments) {
  const auto* first = arguments.empty() ? nullptr : std::get_if<Tensor>(arguments.data());
  if (!first || op.result != Type::Tensor) fail(ErrorKind::Type, "an in-place op needs a tensor to write to");
  const Tensor target = *first;
  return target.update_([&](const Tensor& before) {
    for (Boxed& argument : arguments) {
      if (const auto* tensor = std::get_if<Tensor>(&argument); tensor && tensor->is_same(target)) argument = before;
    }
    Arguments held = std::move(arguments);
    Boxed result = door::call(op, {held.data(), held.size()});
    // A pool gives its indices too, if it is asked to.
    if (!std::holds_alternative<Tensor>(result)) fail(ErrorKind::Type, "an in-place op must give one tensor");
    return std::get<Tensor>(std::move(result));
  });
}

/// The modes that a call was traced in. Autocast is set for each type of device, since the code names none.
class CallModes {
 public:
  explicit CallModes(const Call& call) {
    if (call.no_grad) no_grad_.emplace();
    if (call.row_major) row_major_.emplace();
    for (int type = 0; call.autocast && type < detail::kDeviceTypeCount; ++type)
      autocasts_[type].emplace(static_cast<DeviceType>(type), call.autocast);
  }

 private:
  std::optional<NoGrad> no_grad_;
  std::optional<RowMajorResults> row_major_;
  std::optional<Autocast> autocasts_[detail::kDeviceTypeCount];
};

}  // namespace

/// A block, with its values numbered from 0. Each run has a frame of its own, so that runs may overlap or nest.
class Routine {
 public:
  Routine(std::span<const Reference> parameters, std::span<const Call> calls, std::span<const Reference> results) {
    for (const Reference parameter : parameters) parameters_.push_back(define(parameter));
    for (const Call& call : calls) steps_.push_back(prepare(call));
    for (const Reference result : results) results_.push_back(use(result));
    find_last_uses();
  }

  /// The values that it uses and does not define.
  const std::vector<Reference>& captures() const { return captures_; }

  /// `captured(i)` gives the value of capture `i`.
  Values operator()(const auto& captured, std::span<const Boxed> inputs) const {
    if (inputs.size() != parameters_.size())
      fail(ErrorKind::Type, "the code takes {} values, but got {}", parameters_.size(), inputs.size());
    Values frame = new_frame(captured);
    for (std::size_t i = 0; i < inputs.size(); ++i) store(frame, parameters_[i], inputs[i]);
    for (const Step& step : steps_) {
      try {
        execute(step, frame, [&](Boxed result) {
          store_results(frame, step.results, std::move(result));
          for (const std::int32_t slot : step.unused_results) frame[slot] = {};
        });
      } catch (const Error& error) {
        if (step.call.scope.empty()) throw;
        throw Error(error.kind(), fmt::format("{} (in {})", error.what(), step.call.scope));
      }
    }
    Values results;
    results.reserve(results_.size());
    for (const Slot slot : results_) results.push_back(frame[slot.index]);
    return results;
  }

  /// The whole result of its first call.
  Boxed evaluate(const auto& captured) const {
    Values frame = new_frame(captured);
    Boxed whole;
    execute(steps_.front(), frame, [&](Boxed result) { whole = std::move(result); });
    return whole;
  }

 private:
  Values new_frame(const auto& captured) const {
    Values frame(slots_.size());
    for (std::size_t i = 0; i < captures_.size(); ++i) store(frame, capture_slots_[i], captured(i));
    return frame;
  }

  Slot define(Reference reference) {
    const Slot slot{static_cast<std::int32_t>(slots_.size()), reference.kind == Reference::Kind::Tensor};
    if (!slots_.try_emplace(reference.id, slot).second)
      fail("the value %{} is defined twice, or after its use", reference.id);
    return slot;
  }

  Slot use(Reference reference) {
    if (const auto found = slots_.find(reference.id); found != slots_.end()) {
      if (found->second.is_tensor != (reference.kind == Reference::Kind::Tensor))
        fail("the value %{} is used both as a tensor and as a number", reference.id);
      return found->second;
    }
    captures_.push_back(reference);
    return capture_slots_.emplace_back(define(reference));
  }

  Step prepare(const Call& call) {
    const std::vector<const table::Parameter*> parameters = passed_parameters(*call.op);
    if (parameters.size() != call.arguments.size())
      fail("{} takes {} arguments, but its call has {}", call.op->name, parameters.size(), call.arguments.size());
    Step step;
    step.call = {call.op, {}, {}, call.in_place, call.no_grad, call.autocast, call.scope, call.row_major};
    for (const Argument& argument : call.arguments)
      add_argument(step, argument, parameters[step.constants.size()]->type);
    for (const Reference result : call.results) step.results.push_back(define(result));
    return step;
  }

  void add_argument(Step& step, const Argument& argument, Type type) {
    const std::size_t position = step.constants.size();
    Boxed& boxed = step.constants.emplace_back();
    if (const auto* constant = std::get_if<Boxed>(&argument)) {
      boxed = *constant;
    } else if (const auto* reference = std::get_if<Reference>(&argument)) {
      step.reads.push_back({use(*reference), position});
    } else if (const auto* items = std::get_if<List>(&argument)) {
      boxed = list_of(type, items->size());
      for (std::int32_t i = 0; i < std::ssize(*items); ++i) {
        if (const auto* item = std::get_if<Reference>(&(*items)[i])) {
          step.reads.push_back({use(*item), position, i});
        } else {
          set_item(boxed, i, std::get<Boxed>((*items)[i]));
        }
      }
    } else {
      const Block& block = *std::get<std::shared_ptr<const Block>>(argument);
      NestedBlock nested{position, std::make_shared<Routine>(block.parameters, block.calls, block.results), {}};
      for (const Reference capture : nested.routine->captures()) nested.captures.push_back(use(capture));
      step.blocks.push_back(std::move(nested));
    }
  }

  void find_last_uses() {
    std::vector<bool> is_needed(slots_.size());
    for (const Slot slot : results_) is_needed[slot.index] = true;
    const auto note = [&](Slot slot, std::vector<std::int32_t>& last) {
      if (!is_needed[slot.index]) last.push_back(slot.index);
      is_needed[slot.index] = true;
    };
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      for (const Slot slot : step->results) note(slot, step->unused_results);
      for (const Read& read : step->reads) note(read.slot, step->last_reads);
      for (const NestedBlock& block : step->blocks) {
        for (const Slot slot : block.captures) note(slot, step->last_reads);
      }
    }
  }

  static Function function_of(const NestedBlock& block, const Values& frame) {
    Values captured;
    for (const Slot slot : block.captures) captured.push_back(frame[slot.index]);
    return [routine = block.routine, captured = std::move(captured)](const Tensors& inputs) {
      Tensors results;
      for (Boxed& result :
           (*routine)([&](std::size_t i) { return captured[i]; }, Values(inputs.begin(), inputs.end()))) {
        if (!std::holds_alternative<Tensor>(result)) fail(ErrorKind::Type, "a nested block must return tensors");
        results.push_back(std::get<Tensor>(std::move(result)));
      }
      return results;
    };
  }

  static void execute(const Step& step, Values& frame, const auto& take_result) {
    // The calls of a nested block are ops in their own right.
    if (!step.blocks.empty()) return take_result(call_op(step, frame));
    // A flush at the op's end need not store the values that die here.
    const OpCall call(step.call.op->name.c_str());
    take_result(call_op(step, frame));
  }

  static Boxed call_op(const Step& step, Values& frame) {
    const Call& call = step.call;
    const CallModes modes(call);

    Arguments arguments(step.constants.begin(), step.constants.end());
    for (const Read& read : step.reads) {
      if (read.item == Read::kWhole) {
        arguments[read.argument] = frame[read.slot.index];
      } else {
        set_item(arguments[read.argument], read.item, frame[read.slot.index]);
      }
    }
    for (const NestedBlock& block : step.blocks) arguments[block.argument] = function_of(block, frame);
    for (const std::int32_t slot : step.last_reads) frame[slot] = {};
    return call.in_place ? call_in_place(*call.op, arguments)
                         : door::call(*call.op, {arguments.data(), arguments.size()});
  }

  /// By the value's id.
  std::unordered_map<std::int32_t, Slot> slots_;
  std::vector<Reference> captures_;
  std::vector<Slot> capture_slots_;
  std::vector<Slot> parameters_;
  std::vector<Step> steps_;
  std::vector<Slot> results_;
};

void run(const Call& call, Values& values) {
  const Routine routine({}, {&call, 1}, call.results);
  Values results = routine([&](std::size_t i) { return values.at(routine.captures()[i].id); }, {});
  for (std::size_t i = 0; i < results.size(); ++i) values.at(call.results[i].id) = std::move(results[i]);
}

Boxed evaluate(const Call& call, const Values& values) {
  const Routine routine({}, {&call, 1}, {});
  return routine.evaluate([&](std::size_t i) { return values.at(routine.captures()[i].id); });
}

Replay::Replay(Code code)
    : code_(std::move(code)),
      body_(std::make_shared<Routine>(code_.body.parameters, code_.body.calls, code_.body.results)) {
  std::unordered_map<std::int32_t, std::size_t> weights;
  for (std::size_t i = 0; i < code_.weights.size(); ++i) weights.emplace(code_.weights[i].reference.id, i);
  for (const Reference capture : body_->captures()) {
    const auto found = weights.find(capture.id);
    if (found == weights.end()) fail("the value %{} is used, but never defined", capture.id);
    used_weights_.push_back(found->second);
  }
}

Values Replay::operator()(std::span<const Boxed> inputs) const {
  return (*body_)([&](std::size_t i) { return code_.weights[used_weights_[i]].tensor; }, inputs);
}

}  // namespace treadle::program
