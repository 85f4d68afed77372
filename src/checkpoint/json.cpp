#include "checkpoint/json.hpp"

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base.hpp"
#include "core/fail.hpp"

namespace treadle::json {
namespace {

using Json = nlohmann::json;

class Limits {
 public:
  void count_value(std::size_t depth) {
    if (depth > kMaxDepth) fail("its JSON is nested more than {} deep, which is the limit", kMaxDepth);
    if (++values_ > kMaxValues)
      fail("its JSON has more than {} values, which is the limit; keep long lists in tensors", kMaxValues);
  }

 private:
  int64_t values_ = 0;
};

/// Builds the tree as the parser goes, so that a limit stops it early and keys keep their order.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  State take() { return std::move(open_.front().front()); }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override {
    if (value > INT64_MAX) fail("the integer {} is too large", value);
    return add(value);
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close()); }

  bool start_object(std::size_t /*size*/) override { return open(); }
  bool key(string_t& name) override { return add(std::move(name)); }
  bool end_object() override {
    State::List alternating = close();
    State::Dict members;
    members.reserve(alternating.size() / 2);
    for (std::size_t i = 0; i < alternating.size(); i += 2)
      members.emplace_back(std::move(alternating[i]), std::move(alternating[i + 1]));
    return add(std::move(members));
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("its JSON is corrupt at character {}", position);
  }

 private:
  bool add(State value) {
    limits_.count_value(open_.size());
    open_.back().push_back(std::move(value));
    return true;
  }
  bool open() {
    if (open_.size() > kMaxDepth) limits_.count_value(open_.size());
    open_.emplace_back();
    return true;
  }
  State::List close() {
    State::List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Limits limits_;
  /// The items so far of each array and object that has not ended, under a list for the result.
  std::vector<State::List> open_{1};
};

class Printer {
 public:
  std::string text;

  void print(const State& value, std::size_t depth) {
    limits_.count_value(depth);
    if (value.is<State::List>()) {
      enclose('[', value.as<State::List>(), ']', [&](const State& item) { print(item, depth + 1); });
    } else if (value.is<State::Dict>()) {
      enclose('{', value.as<State::Dict>(), '}', [&](const auto& member) {
        print(member.first, depth + 1);
        text += ':';
        print(member.second, depth + 1);
      });
    } else {
      text += leaf(value).dump();
    }
  }

 private:
  static Json leaf(const State& value) {
    if (value.is<State::None>()) return nullptr;
    if (value.is<bool>()) return value.as<bool>();
    if (value.is<int64_t>()) return value.as<int64_t>();
    if (value.is<double>()) return value.as<double>();
    return value.as<std::string>();
  }

  void enclose(char opening, const auto& items, char closing, const auto& print_item) {
    text += opening;
    for (const auto& item : items) {
      if (&item != items.data()) text += ',';
      print_item(item);
    }
    text += closing;
  }

  Limits limits_;
};

}  // namespace

State parse(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string print(const State& value) {
  Printer printer;
  try {
    printer.print(value, 1);
  } catch (const Json::type_error&) {
    fail(ErrorKind::Value, "a string is not UTF-8; store it as bytes");
  }
  return std::move(printer.text);
}

State from_shape(const Shape& shape) { return State::List(shape.begin(), shape.end()); }

Shape to_shape(const State& list) {
  Shape shape;
  for (const State& item : list.as<State::List>()) shape.push_back(item.as<int64_t>());
  return shape;
}

State tagged(const char* tag, State value) {
  State::Dict object;
  object.emplace_back(tag, std::move(value));
  return object;
}

State from_float(double number) {
  return std::isfinite(number) ? State(number) : tagged("float", std::bit_cast<int64_t>(number));
}

double to_float(const State& value) {
  return value.is<State::Dict>() ? std::bit_cast<double>(value.at("float").as<int64_t>()) : value.as<double>();
}

DType to_dtype(const State& name) {
  for (int code = 0; code < kDTypeCount; ++code)
    if (to_string(static_cast<DType>(code)) == name.as<std::string>()) return static_cast<DType>(code);
  fail("Treadle has no dtype {}", name.as<std::string>());
}

}  // namespace treadle::json
