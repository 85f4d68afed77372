#pragma once

#include "door/table.hpp"
#include "onnx/nodes.hpp"

// A rule turns one call of a row into nodes. Each file of rules ends with its table.

/// A row of such a table, for a rule that is one expression of the call `c`.
#define TREADLE_RULE(names, ...) {names, [](const Call& c) -> Results { return __VA_ARGS__; }}

namespace treadle::onnx {

/// An argument of a call. Where a rule asks for a plain number and the program computes one, it gets that of the
/// example, and a run with another fails.
struct Argument {
  /// It is not None, nor empty.
  explicit operator bool() const;

  /// A tensor or a number; an absent value for None.
  const Value& value() const;
  Value as(DType dtype) const { return cast(value(), dtype); }
  /// Integers, as one vector.
  Value vector() const;

  Scalar number() const;
  int64_t integer() const { return number().integer(); }
  double real() const { return number().real(); }
  /// False for None.
  bool flag() const { return *this && number().as<bool>(); }
  Shape integers() const;
  /// `count` integers, of which one may have been given for all.
  Shape integers(int64_t count) const;
  std::vector<double> reals() const;
  std::string text() const;

  table::Boxed example;
  /// One for a tensor or a number, and one for each item of a list.
  Values values;
  mutable bool is_read = false;

 private:
  void pin() const;
};

struct Call {
  /// By the name of its parameter; None if the row has no such parameter.
  const Argument& operator[](std::string_view name) const;
  const Argument& operator[](int position) const;
  /// The first argument.
  const Value& input() const { return (*this)[0].value(); }

  /// The argument `dim`. ONNX has none for a tensor without dimensions.
  int64_t dim() const;

  /// For arguments that change nothing here.
  void ignore(std::initializer_list<std::string_view> names) const;
  /// Fails with the name of the op, and `what` it has that ONNX lacks.
  [[noreturn]] void refuse(std::string_view what) const;
  /// Refuses the arguments that the rule has not read and that are not at their defaults.
  void check_all_read() const;

  Graph& graph;
  const table::Op& op;
  std::vector<Argument> arguments;
  /// Of the first result.
  DType dtype = DType::Float32;
  std::size_t result_count = 0;
};

struct Results : Values {
  Results() = default;
  Results(Value value) : Values{std::move(value)} {}
  Results(Values values) : Values(std::move(values)) {}
};

/// An op that writes gives what its first argument is afterwards. Results are converted to the op's dtypes.
using Rule = Results (*)(const Call& call);

/// Adds rules when the library is loaded. Each is for the ops that it names, with spaces between: "abs absolute".
struct Rules {
  Rules(std::initializer_list<std::pair<std::string_view, Rule>> rules);
};

/// Null if there is none. "add_" has that of "add".
Rule find_rule(const table::Op& op);

/// `a` `relation` `b`, such as "<=", in the dtype of `a`.
Value compare(const Value& a, std::string_view relation, const Value& b);

}  // namespace treadle::onnx
