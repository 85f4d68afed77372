#include "ops/subscript_key.hpp"

#include <charconv>

#include "core/fail.hpp"
#include "door/table.hpp"

namespace treadle {
namespace {

/// Takes the text up to the next `separator`, and that too, off the front of `rest`. Spaces around it are dropped.
std::string_view take_part(std::string_view& rest, char separator) {
  std::string_view part = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  while (part.starts_with(' ')) part.remove_prefix(1);
  while (part.ends_with(' ')) part.remove_suffix(1);
  return part;
}

class KeyReader {
 public:
  KeyReader(std::string_view key, const Dims& numbers, const Tensors& tensors)
      : key_(key), numbers_(numbers.begin(), numbers.size()), tensors_(tensors) {}

  Indices indices() && {
    Indices all;
    for (std::string_view rest = key_; !rest.empty();) all.push_back(index(take_part(rest, ',')));
    if (!numbers_.empty() || !tensors_.empty()) refuse("leaves some of its numbers or tensors unused");
    return all;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const { fail(ErrorKind::Value, "the key '{}' {}", key_, cause); }

  template <class T>
  T next(std::span<const T>& values) const {
    if (values.empty()) refuse("needs more numbers or tensors than it was given");
    return std::exchange(values, values.subspan(1)).front();
  }

  int64_t integer(std::string_view text) {
    if (text == "n") return next(numbers_);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) refuse("holds something that is no index");
    return value;
  }

  std::optional<int64_t> bound(std::string_view text) {
    return text.empty() ? std::nullopt : std::optional(integer(text));
  }

  Index index(std::string_view text) {
    if (text == "t") return next(tensors_);
    if (text == "None") return NewAxis{};
    if (text == "...") return Ellipsis{};
    if (text == "True" || text == "False") return text == "True";
    if (text.find(':') == std::string_view::npos) return integer(text);
    return Slice{bound(take_part(text, ':')), bound(take_part(text, ':')), bound(text).value_or(1)};
  }

  std::string_view key_;
  std::span<const int64_t> numbers_;
  std::span<const Tensor> tensors_;
};

std::string text_of(const Index& index) {
  if (const auto* position = std::get_if<int64_t>(&index)) return std::to_string(*position);
  if (const auto* keep = std::get_if<bool>(&index)) return *keep ? "True" : "False";
  if (const auto* range = std::get_if<Slice>(&index)) {
    const auto bound = [](std::optional<int64_t> value) { return value ? std::to_string(*value) : ""; };
    return bound(range->start) + ':' + bound(range->stop) + (range->step == 1 ? "" : ':' + bound(range->step));
  }
  if (std::holds_alternative<Tensor>(index)) return "t";
  return std::holds_alternative<NewAxis>(index) ? "None" : "...";
}

Tensor get_item(const Tensor& input, std::string_view key, const Dims& numbers, const Tensors& tensors) {
  return index(input, KeyReader(key, numbers, tensors).indices());
}

Tensor set_item(const Tensor& input, std::string_view key, const Operand& value, const Dims& numbers,
                const Tensors& tensors, bool accumulate) {
  return index_put_(input, KeyReader(key, numbers, tensors).indices(), value, accumulate);
}

const table::Rows kRows{
    table::op<get_item>("getitem(input, key, numbers=(), tensors=None)", 0, "input[key]."),
    table::op<set_item>("setitem_(input, key, value, numbers=(), tensors=None, accumulate=False)", 0,
                        "input[key] = value, or += with accumulate."),
};

}  // namespace

SubscriptKey key_of(const Indices& indices) {
  SubscriptKey result;
  for (const Index& index : indices) {
    result.key += (result.key.empty() ? "" : ", ") + text_of(index);
    if (const auto* tensor = std::get_if<Tensor>(&index)) result.tensors.push_back(*tensor);
  }
  return result;
}

}  // namespace treadle
