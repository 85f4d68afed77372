#include "door/table.hpp"

#include <charconv>

#include "core/fail.hpp"

namespace treadle::table {
namespace {

std::vector<Row>& registered_rows() {
  static auto* const rows = new std::vector<Row>;
  return *rows;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + separator.size(), text.size()));
  }
  return parts;
}

bool strip_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Boxed parse_default(std::string_view text, Type type) {
  if (text == "None") return {};
  if (text == "()") return type == Type::Ints ? Boxed(Dims()) : Boxed();
  if (text == "True" || text == "False") return Scalar(text == "True");
  if (text.starts_with('\'')) return std::string(text.substr(1, text.size() - 2));
  if (const auto integer = parse_number<int64_t>(text))
    return type == Type::Ints ? Boxed(Dims(*integer)) : Boxed(Scalar(*integer));
  if (const auto real = parse_number<double>(text)) return Scalar(*real);
  fail("the table of ops has the unknown default {}", text);
}

/// `instance` ends as "kTarget = treadle::name]".
std::string_view function_name(std::string_view instance) {
  instance.remove_suffix(1);
  return instance.substr(instance.rfind(':') + 1);
}

Op parse(const Row& row, std::string_view name) {
  const std::string_view signature = row.signature;
  Op op{std::string(name), row.flags % kAnyOp, row.flags / kAnyOp * kAnyOp | kAnyOp, row.doc, {}, row.result, {},
        row.call};
  const std::size_t arrow = signature.find(" -> (");
  if (arrow != std::string_view::npos) {
    for (const auto result : split(signature.substr(arrow + 5, signature.size() - arrow - 6), ", "))
      op.result_names.emplace_back(result);
  }
  const std::size_t first = signature.find('(') + 1;
  std::span<const ParameterType> types = row.parameters;
  bool keyword_only = false;
  for (std::string_view text : split(signature.substr(first, std::min(arrow, signature.size()) - 1 - first), ", ")) {
    if (text == "*") {
      keyword_only = true;
      continue;
    }
    Parameter parameter;
    parameter.keyword_only = strip_prefix(text, "**") || keyword_only;
    parameter.variadic = strip_prefix(text, "*");
    keyword_only |= parameter.variadic;
    if (strip_prefix(text, "!")) parameter.use = Parameter::Use::Unsupported;
    if (strip_prefix(text, "~")) parameter.use = Parameter::Use::Ignored;
    if (parameter.use == Parameter::Use::Passed) {
      if (types.empty()) fail("the row {} has more parameters than its function", signature);
      parameter.type = types.front().type;
      parameter.accepts_none = types.front().optional;
      types = types.subspan(1);
    }
    const std::size_t equals = text.find('=');
    parameter.name = text.substr(0, equals);
    parameter.has_default = equals != std::string_view::npos;
    if (parameter.has_default) {
      parameter.default_text = text.substr(equals + 1);
      parameter.default_value = parse_default(parameter.default_text, parameter.type);
      parameter.accepts_none |= parameter.default_text == "None";
    }
    op.parameters.push_back(std::move(parameter));
  }
  if (!types.empty()) fail("the row {} has fewer parameters than its function", signature);
  return op;
}

}  // namespace

Rows::Rows(std::initializer_list<Row> rows) { registered_rows().insert(registered_rows().end(), rows); }

const std::vector<Op>& ops() {
  static const auto* const all = [] {
    auto* parsed = new std::vector<Op>;
    for (const Row& row : registered_rows()) {
      const std::string_view signature = row.signature;
      const std::string_view names = signature.substr(0, signature.find('('));
      for (const auto name : split(names.empty() ? function_name(row.instance) : names, "|"))
        parsed->push_back(parse(row, name));
    }
    return parsed;
  }();
  return *all;
}

}  // namespace treadle::table
