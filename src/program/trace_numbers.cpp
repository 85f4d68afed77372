// Numbers that depend on the inputs, and the guards for what the traced function takes from them as constants.

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "program/trace_recorder.hpp"
#include "tensor/impl.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::program {
namespace {

using table::Boxed;

constexpr std::size_t kLongestText = 120;
constexpr std::string_view kRefusesOtherValues = "the program refuses inputs that give other values there";
constexpr std::string_view kRefusesOtherBranch =
    "the program holds only the branch that was taken, and refuses inputs that need the other";

Reference::Kind kind_of_number(const Scalar& number) {
  if (number.kind() == NumberKind::Complex) fail_trace("a complex tensor that is used as a number");
  if (number.kind() == NumberKind::Bool) return Reference::Kind::Bool;
  return number.is_integral() ? Reference::Kind::Int : Reference::Kind::Float;
}

/// The relation with its sides swapped.
std::string mirrored(std::string_view relation) {
  std::string text(relation);
  if (text[0] == '<' || text[0] == '>') text[0] = text[0] == '<' ? '>' : '<';
  return text;
}

}  // namespace

Argument Recorder::argument_of(const TracedNumber& number) const {
  return is_traced(number) ? Argument(visible(number.reference)) : Boxed(number.value);
}

std::string Recorder::text_of(const TracedNumber& number) const {
  return is_traced(number) ? values_[number.reference.id].text : to_string(number.value);
}

bool Recorder::is_read(const TracedNumber& number) const {
  return is_traced(number) && values_[number.reference.id].is_read;
}

TracedNumber Recorder::add_number(std::string_view name, List arguments, const Scalar& value, std::string text) {
  const Reference result = add_value(kind_of_number(value), std::move(text));
  calls().push_back({.op = &find_row(name), .arguments = std::move(arguments), .results = {result}, .scope = scope});
  return {value, result, serial_};
}

TracedNumber Recorder::measure(std::string_view name, const Tensor& tensor, std::optional<int64_t> dim,
                               const Scalar& value) {
  const Reference reference = reference_of(tensor);
  List arguments{reference};
  if (dim) arguments.emplace_back(Boxed(Scalar(*dim)));
  return add_number(name, std::move(arguments), value,
                    fmt::format("{}.{}({})", values_[reference.id].text, name, dim ? std::to_string(*dim) : ""));
}

TracedNumber Recorder::size(const Tensor& tensor, int64_t dim) {
  const Untraced untraced;
  const int64_t now = tensor.size(dim);
  return header_of(tensor).is_traced ? measure("size", tensor, dim, now) : TracedNumber{now};
}

TracedNumber Recorder::numel(const Tensor& tensor) {
  const Untraced untraced;
  return header_of(tensor).is_traced ? measure("numel", tensor, {}, tensor.numel()) : TracedNumber{tensor.numel()};
}

TracedNumber Recorder::item(const Tensor& tensor) {
  const Untraced untraced;
  const Scalar value = tensor.item();
  // No relation holds for a NaN, so none could guard it.
  if (value.kind() != NumberKind::Complex && std::isnan(value.real())) {
    guard_elements(tensor);
    return {value};
  }
  const TracedNumber number = measure("item", tensor, {}, value);
  values_[number.reference.id].is_read = true;
  return number;
}

TracedNumber Recorder::compute(std::string_view name, std::span<const TracedNumber> operands,
                               std::string_view pattern) {
  std::vector<Boxed> numbers;
  List arguments;
  for (const TracedNumber& operand : operands) {
    numbers.emplace_back(operand.value);
    arguments.push_back(argument_of(operand));
  }
  const table::Op& op = find_row(name, numbers);
  const auto value = std::get<Scalar>(op.call(numbers.data()));
  if (std::ranges::none_of(operands, [&](const TracedNumber& operand) { return is_traced(operand); })) return {value};
  std::string text = fmt::format(fmt::runtime(pattern), text_of(operands.front()), text_of(operands.back()));
  const TracedNumber result =
      add_number(name, std::move(arguments), value, text.size() > kLongestText ? "a computed number" : text);
  values_[result.reference.id].is_read = is_read(operands.front()) || is_read(operands.back());
  return result;
}

void Recorder::guard(const TracedNumber& a, std::string_view relation, const TracedNumber& b) {
  if (!is_traced(a)) {
    if (is_traced(b)) guard(b, mirrored(relation), a);
    return;
  }
  if (is_read(a) || is_read(b)) {
    report_read(relation == "==" ? kRefusesOtherValues : kRefusesOtherBranch);
  }
  std::string subject = text_of(a);
  if (is_traced(b)) subject += ", compared with " + text_of(b);
  if (const std::string line = reporter_.locate(); !line.empty())
    subject += (is_traced(b) ? " at " : ", used at ") + line;
  if (subject != text_of(a)) subject += ',';
  calls().push_back({.op = &find_row("guard"),
                     .arguments = {argument_of(a), Boxed(std::string(relation)), argument_of(b), Boxed(subject)},
                     .results = {},
                     .scope = scope});
}

void Recorder::rank_read(const Tensor& tensor) {
  if (!header_of(tensor).is_traced) return;
  const Untraced untraced;
  const std::int32_t id = reference_of(tensor).id;
  if (!values_[id].has_free_rank) return;
  pin(measure("dim", tensor, {}, tensor.dim()));
  // A nested block may run no time at all.
  if (open_.size() == 1) values_[id].has_free_rank = false;
}

void Recorder::sizes_read(const Tensor& tensor, std::optional<int64_t> dim) {
  const Untraced untraced;
  const std::int32_t id = reference_of(tensor).id;
  const int64_t first = dim ? wrap_dim(*dim, tensor.dim()) : 0;
  const int64_t last = dim ? first + 1 : tensor.dim();
  if (!dim) rank_read(tensor);
  values_[id].pinned.resize(tensor.dim());
  for (int64_t d = first; d < last; ++d) {
    if (values_[id].pinned[d]) continue;
    pin(size(tensor, dim.value_or(d)));
    values_[id].pinned[d] = open_.size() == 1 && !values_[id].has_free_rank;
  }
}

void Recorder::report_read(std::string_view consequence) const {
  if (is_probing_) fail_trace("a derivative that reads the elements of a tensor");
  const std::string line = reporter_.locate();
  reporter_.warn(fmt::format("jit.trace: {} reads the elements of a tensor; {}", line.empty() ? "the function" : line,
                             consequence));
}

void Recorder::guard_elements(const Tensor& tensor) {
  report_read(kRefusesOtherValues);
  const Reference read = reference_of(tensor);
  const std::string line = reporter_.locate();
  const std::string subject = values_[read.id].text + (line.empty() ? "" : fmt::format(", read at {},", line));
  const Reference kept =
      new_weight(fmt::format("constant_{}", code_.weights.size()), clone(tensor.detach()), Weight::Role::Constant);
  calls().push_back(
      {.op = &find_row("guard_elements"), .arguments = {read, kept, Boxed(subject)}, .results = {}, .scope = scope});
}

void Recorder::elements_read(const Tensor& tensor) {
  const Untraced untraced;
  guard_elements(tensor);
  shared_.emplace_back(tensor, impl(tensor).storage->version());
}

void Recorder::guard_shared_elements() {
  std::erase_if(shared_, [](const auto& read) { return !impl(read.first).storage->value()->is_exposed(); });
  for (auto& [tensor, guarded] : shared_) {
    const std::uint32_t version = impl(tensor).storage->version();
    if (std::exchange(guarded, version) != version) guard_elements(tensor);
  }
}

void Recorder::branch_on(const TracedNumber& condition) {
  if (is_traced(condition)) values_[condition.reference.id].is_read = true;
  guard(condition, condition.value.as<bool>() ? "!=" : "==", {0});
}

bool Recorder::truth(const Tensor& tensor) {
  const Untraced untraced;
  const TracedNumber condition = item(tensor);
  branch_on(condition);
  return condition.value.as<bool>();
}

}  // namespace treadle::program
