#include "program/torchscript/syntax.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "core/fail.hpp"

namespace treadle::torchscript {
namespace {

using Kind = Expression::Kind;

constexpr int kMostNesting = 64;
constexpr std::size_t kLongestPart = 16 << 20;
constexpr std::size_t kLongestName = 1024;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_in_name(char letter) {
  return letter == '_' || (letter & 0x80) != 0 || std::isalnum(static_cast<unsigned char>(letter));
}

std::string_view leading_name(std::string_view text) {
  const std::string_view name = text.substr(0, std::ranges::find_if_not(text, is_in_name) - text.begin());
  if (name.size() > kLongestName) fail("a name has over {} letters, which is the limit", kLongestName);
  return name;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {
    if (text.size() > kLongestPart) fail("a function has over {} bytes, which is the limit", kLongestPart);
  }

  Definition definition() {
    Definition result;
    if (name() != "def" || name().empty()) refuse();
    expect("(");
    ++open_brackets_;
    while (!accept(")")) {
      Definition::Parameter& parameter = result.parameters.emplace_back(Definition::Parameter{name(), {}, {}});
      expect(":");
      parameter.type = expression(0);
      if (accept("=")) parameter.fallback.push_back(expression(0));
      accept(",");
    }
    expect("->");
    expression(0);
    expect(":");
    --open_brackets_;
    while (true) {
      while (accept("\n")) continue;
      if (rest_.empty()) return result;
      result.body.push_back(statement());
    }
  }

  Statement statement() {
    skip_spaces();
    line_ = rest_;
    Statement result;
    const std::string_view first = leading_name(rest_);
    for (const std::string_view keyword : {"if", "for", "while", "with", "assert", "raise"}) {
      if (first == keyword)
        fail(ErrorKind::NotImplemented, "its code has `{}`, so jit.script made it; only traces are supported", first);
    }
    if (first == "return") {
      result.target.text = name();
      result.value = expression(0);
    } else {
      result.value = targets();
      if (accept(":")) expression(0);
      if (accept("=")) result.target = std::exchange(result.value, expression(0));
    }
    if (!accept("\n") && !rest_.empty()) refuse();
    return result;
  }

 private:
  [[noreturn]] void refuse() const {
    constexpr std::size_t kMostShown = 100;
    fail(ErrorKind::NotImplemented, "its code has a line that no trace has: {}",
         line_.substr(0, std::min(line_.find('\n'), kMostShown)));
  }

  void skip_spaces() {
    while (rest_.starts_with(' ') || (open_brackets_ > 0 && rest_.starts_with('\n'))) rest_.remove_prefix(1);
  }

  bool accept(std::string_view symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(symbol.size());
    return true;
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) refuse();
  }

  std::string name() {
    skip_spaces();
    const std::string_view found = leading_name(rest_);
    if (found.empty()) refuse();
    rest_.remove_prefix(found.size());
    return std::string(found);
  }

  /// "a", "a, b" or "a, b, ".
  Expression targets() {
    Expression first = expression(0);
    if (!accept(",")) return first;
    Expression tuple{Kind::Tuple};
    tuple.parts.push_back(std::move(first));
    for (skip_spaces(); !rest_.starts_with('='); skip_spaces()) {
      tuple.parts.push_back({Kind::Name, name()});
      accept(",");
    }
    return tuple;
  }

  Expression expression(int depth) {
    for (Expression result = atom(depth);; ++depth) {
      const auto wrap = [&](Kind kind) {
        Expression inner = std::exchange(result, Expression{kind});
        result.parts.push_back(std::move(inner));
      };
      if (accept(".")) {
        wrap(Kind::Attribute);
        result.text = name();
      } else if (accept("(")) {
        wrap(Kind::Call);
        add_items(result, ")", depth);
      } else if (accept("[")) {
        wrap(Kind::Subscript);
        add_items(result, "]", depth);
      } else {
        return result;
      }
      check_depth(depth);
    }
  }

  static void check_depth(int depth) {
    if (depth > kMostNesting) fail("an expression is nested more than {} deep, which is the limit", kMostNesting);
  }

  /// Gives whether there was a comma.
  bool add_items(Expression& container, std::string_view closing, int depth) {
    bool has_comma = false;
    ++open_brackets_;
    while (!accept(closing)) {
      Expression item = expression(depth + 1);
      if (container.kind == Kind::Call && item.kind == Kind::Name && accept("=")) {
        item.kind = Kind::Keyword;
        item.parts.push_back(expression(depth + 1));
      }
      container.parts.push_back(std::move(item));
      if (container.kind == Kind::Dict) {
        expect(":");
        container.parts.push_back(expression(depth + 1));
      }
      if (accept(",")) {
        has_comma = true;
      } else if (!rest_.starts_with(closing)) {
        refuse();
      }
    }
    --open_brackets_;
    return has_comma;
  }

  Expression atom(int depth) {
    check_depth(depth);
    if (accept("\"")) return string();
    if (rest_.starts_with('-') || (!rest_.empty() && is_digit(rest_[0]))) return number();
    for (const auto& [brackets, kind] : {std::pair("()", Kind::Tuple), {"[]", Kind::List}, {"{}", Kind::Dict}}) {
      if (!accept({brackets, 1})) continue;
      Expression container{kind};
      const bool has_comma = add_items(container, brackets + 1, depth);
      if (kind == Kind::Tuple && !has_comma && container.parts.size() == 1) return std::move(container.parts[0]);
      return container;
    }
    const std::string_view word = leading_name(rest_);
    return word == "inf" || word == "nan" ? number() : Expression{Kind::Name, name()};
  }

  Expression number() {
    int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(rest_.data(), rest_.data() + rest_.size(), integer);
    const auto as_real = std::from_chars(rest_.data(), rest_.data() + rest_.size(), real);
    if (as_real.ec != std::errc()) refuse();
    rest_.remove_prefix(as_real.ptr - rest_.data());
    const bool is_integer = as_integer.ec == std::errc() && as_integer.ptr == as_real.ptr;
    return {.kind = Kind::Number, .number = is_integer ? Scalar(integer) : Scalar(real)};
  }

  Expression string() {
    Expression result{Kind::String};
    const auto next = [&] {
      if (rest_.empty()) refuse();
      return std::exchange(rest_, rest_.substr(1)).front();
    };
    for (char letter = next(); letter != '"'; letter = next()) {
      if (letter == '\\') {
        letter = next();
        if (is_digit(letter)) {
          int code = letter - '0';
          for (int i = 0; i < 2; ++i) code = 8 * code + (next() - '0');
          letter = static_cast<char>(code);
        } else if (const std::size_t at = std::string_view("abfnrtv").find(letter); at != std::string_view::npos) {
          letter = "\a\b\f\n\r\t\v"[at];
        }
      }
      result.text += letter;
    }
    return result;
  }

  std::string_view rest_;
  std::string_view line_ = rest_;
  int open_brackets_ = 0;
};

}  // namespace

std::map<std::string, std::string_view> outline(std::string_view source) {
  std::map<std::string, std::string_view> parts;
  std::string owner;
  std::string_view* open = nullptr;
  std::size_t open_indent = 0;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1);
    source.remove_prefix(line.size());
    const std::size_t indent = std::min(line.find_first_not_of(' '), line.size());
    const std::string_view text = line.substr(indent);
    if (open && (indent > open_indent || text == "\n")) {
      *open = {open->data(), open->size() + line.size()};
      continue;
    }
    open = nullptr;
    if (indent == 0) owner.clear();
    if (text.starts_with("class ")) {
      parts[owner = leading_name(text.substr(6))] = text;
      owner += '.';
    } else if (text.starts_with("def ")) {
      open = &(parts[owner + std::string(leading_name(text.substr(4)))] = text);
      open_indent = indent;
    } else if (text.starts_with("__parameters__") || text.starts_with("__buffers__")) {
      parts[owner + std::string(leading_name(text))] = text;
    }
  }
  return parts;
}

Definition parse_definition(std::string_view text) { return Parser(text).definition(); }

Statement parse_statement(std::string_view text) { return Parser(text).statement(); }

}  // namespace treadle::torchscript
