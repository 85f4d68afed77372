#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "door/rows.hpp"

// A program's code: calls to rows of the table of ops. A trace records it, a file stores it, a static graph is pruned
// to it, and TensorBoard draws it.

namespace treadle::program {

/// A tensor or a number that the code receives or computes. Each is defined once; the ids of one `Code`, those in its
/// nested blocks too, are distinct and below its `value_count`.
struct Reference {
  enum class Kind : std::uint8_t { Tensor, Bool, Int, Float };

  std::int32_t id = -1;
  Kind kind = Kind::Tensor;

  bool operator==(const Reference&) const = default;
};

struct Argument;
struct Block;
/// For a parameter that takes several tensors or numbers.
using List = std::vector<Argument>;

/// A constant, which holds no tensor, generator or function; an earlier value; a list of those; or a block, which the
/// op receives as a `Function`.
struct Argument : std::variant<table::Boxed, Reference, List, std::shared_ptr<const Block>> {
  using variant::variant;
};

struct Call {
  const table::Op* op = nullptr;
  /// One for each parameter that is passed.
  std::vector<Argument> arguments;
  /// One for each tensor or number that the op gives. To give another count is an error of the run.
  std::vector<Reference> results;
  /// The result is written to the first argument, and is that tensor.
  bool in_place = false;
  /// The call records no derivative, whatever the caller's mode.
  bool no_grad = false;
  /// The dtype of autocast during the call, on whichever device it runs.
  std::optional<DType> autocast{};
  /// The module or name scope, with slashes: "LeNet/conv1". It is for people, and changes no result.
  std::string scope{};
  /// New results are row-major, whatever the order of the operands in memory, as all were in format 1.
  bool row_major = false;
};

/// Its calls may also use values that enclosing blocks have defined before it.
struct Block {
  std::vector<Reference> parameters;
  std::vector<Call> calls;
  std::vector<Reference> results;
};

/// An input or an output.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  /// As it was traced; -1 where no example says. The code's own calls refuse the sizes that it cannot serve.
  Shape shape;
  /// Otherwise it may have any dtype and shape, as in a TorchScript archive without examples.
  bool is_known = true;
};

/// A tensor that the code holds.
struct Weight {
  enum class Role : std::uint8_t { Parameter, Buffer, Constant };

  std::string name;
  Role role = Role::Constant;
  Reference reference;
  Tensor tensor;
};

/// How Python nests the inputs or the outputs. The leaves are the ports, in order.
struct Nesting {
  enum class Kind : std::uint8_t { Leaf, None, Tuple, List, Dict };

  Kind kind = Kind::Leaf;
  std::vector<Nesting> items{};
  /// Of a `Dict`.
  std::vector<std::string> keys{};
};

std::size_t count_leaves(const Nesting& nesting);

struct Code {
  std::string name;
  /// One for each parameter of `body`, and one for each of its results.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The tuple of arguments, and what is returned.
  Nesting input_nesting;
  Nesting output_nesting;
  std::vector<Weight> weights;
  Block body;
  std::int32_t value_count = 0;

  Reference add_value(Reference::Kind kind = Reference::Kind::Tensor) { return {value_count++, kind}; }
};

using Keywords = std::vector<std::pair<std::string, Argument>>;

/// The name by which files, C and static graphs know a row: "add", "Tensor.view", "linalg.norm",
/// "nn.functional.linear", "private.unique", and for a row with no place "program.size".
std::string qualified_name(const table::Op& op);

/// A call, as yet without results, to the first row of this name that the arguments fit, with the defaults filled in.
/// "add_" is "add" in place. A row answers to the name of each of its places, and a prefix other than "linalg." and
/// "nn.init." may be left out where no function has the name. Throws, with the cause, if there is no such op or nothing
/// fits.
Call make_call(std::string_view name, List positional, Keywords keywords = {});

/// Calls `visit` on each call of `block`, those of nested blocks too.
void for_each_call(const Block& block, const std::function<void(const Call&)>& visit);

using table::find_row;
using table::passed_parameters;

}  // namespace treadle::program
