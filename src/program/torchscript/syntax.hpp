#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/scalar.hpp"

// The Python that TorchScript prints for a trace: assignments of calls, without branches, loops or operators.

namespace treadle::torchscript {

struct Expression {
  enum class Kind : std::uint8_t { Name, Number, String, Tuple, List, Dict, Attribute, Subscript, Call, Keyword };

  Kind kind = Kind::Name;
  /// A name, a string, an attribute or a keyword.
  std::string text{};
  /// What an attribute, a subscript or a call applies to comes first. In a dict, keys and values take turns.
  std::vector<Expression> parts{};
  Scalar number{};
};

struct Statement {
  /// A name or a tuple of names; the name "return"; or an empty one.
  Expression target;
  Expression value;
};

struct Definition {
  struct Parameter {
    std::string name;
    Expression type;
    /// One, or none.
    std::vector<Expression> fallback;
  };

  std::vector<Parameter> parameters;
  std::vector<Statement> body;
};

/// The parts of a file, by name: "function", "Class", "Class.method" and "Class.__parameters__". A class has only its
/// first line.
std::map<std::string, std::string_view> outline(std::string_view source);

/// `text` is one part of an outline.
Definition parse_definition(std::string_view text);
Statement parse_statement(std::string_view text);

}  // namespace treadle::torchscript
