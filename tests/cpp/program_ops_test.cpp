#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <set>

#include "checkpoint/json.hpp"
#include "program/file.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/runtime.hpp"

// What files need of every row of the table.

namespace treadle::program {
namespace {

using table::Boxed;
using table::Op;
using table::Parameter;
using table::Type;

std::vector<const Op*> stored_rows() {
  std::vector<const Op*> rows;
  for (const Op& op : table::ops()) {
    if (may_be_stored(op)) rows.push_back(&op);
  }
  return rows;
}

std::string signature(const Op& op) {
  constexpr const char* kTypes[] = {"none",   "tensor",    "operand", "number",  "bool",   "int",
                                    "float",  "ints",      "floats",  "tensors", "string", "dtype",
                                    "device", "generator", "options", "block"};
  std::string text;
  for (const Parameter* parameter : passed_parameters(op))
    text += (text.empty() ? "" : ", ") + parameter->name + ": " + kTypes[static_cast<int>(parameter->type)];
  return qualified_name(op) + '(' + text + ')';
}

TEST(StoredOps, KeepTheNamesThatSavedFilesUse) {
  std::set<std::string> current;
  for (const Op* op : stored_rows()) current.insert(signature(*op));
  std::ifstream pinned("tests/cpp/stored_ops.txt");
  ASSERT_TRUE(pinned);
  for (std::string line; std::getline(pinned, line);) {
    // A row may gain parameters at its end.
    const std::string longer = line.substr(0, line.size() - 1) + ", ";
    const auto next = current.lower_bound(longer);
    EXPECT_TRUE(current.contains(line) || (next != current.end() && next->starts_with(longer)))
        << line << " has gone or changed, but saved programs call it so.";
  }
  std::ofstream listing(testing::TempDir() + "stored_ops.txt");  // what a release pins
  for (const std::string& line : current) listing << line << '\n';
}

/// Arguments of the right types, and of any value. References are to `tensors()`.
class AnyArguments {
 public:
  /// A row gets the same cases whatever other rows there are.
  explicit AnyArguments(const Op& op) : op_(op), random_(std::hash<std::string>()(signature(op))) {}

  static Values tensors() {
    return {ones({2, 3}),
            ones({3, 3}),
            ones({3}),
            ones({}),
            ones({0, 3}),
            ones({2, 3, 3}),
            ones({1, 3, 3, 3}),
            ones({3}, {.dtype = DType::Int64}),
            ones({2, 3}, {.dtype = DType::Bool}),
            ones({3}, {.dtype = DType::Complex64}),
            ones({3}, {.requires_grad = true}),
            Tensor()};
  }

  Call next_call() {
    Call call{.op = &op_, .arguments = {}, .results = {}, .in_place = pick({false, false, false, true})};
    for (const Parameter* parameter : passed_parameters(op_)) {
      const bool is_default = parameter->has_default && pick({false, true});
      call.arguments.push_back(is_default ? parameter->default_value : argument(parameter->type));
    }
    return call;
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Argument argument(Type type) {
    const auto list = [&](Type item) {
      List items;
      for (int count = pick({0, 1, 1, 2, 2, 3, 4}); count > 0; --count) items.push_back(argument(item));
      return items;
    };
    switch (type) {
      case Type::Tensor: return Reference{pick({0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})};
      case Type::Operand: return argument(pick({Type::Tensor, Type::Scalar}));
      case Type::Scalar: return argument(pick({Type::Bool, Type::Int, Type::Float}));
      case Type::Bool: return Boxed(Scalar(pick({false, true})));
      case Type::Int: return Boxed(Scalar(pick<int64_t>({0, 0, 1, 1, 2, 3, -1, -1, -5, INT64_MAX, INT64_MIN})));
      case Type::Float: return Boxed(Scalar(pick<double>({0, 0.5, 2, -1, 1e300, INFINITY, NAN})));
      case Type::Ints: return list(Type::Int);
      case Type::Floats: return list(Type::Float);
      case Type::Tensors: return list(Type::Tensor);
      case Type::String:
        return Boxed(
            std::string(pick({"", "mean", "LSTM", "GRU", "==", "n:n:n, t", "..., t, None", "ij,jk", "same", "%"})));
      case Type::DType: return Boxed(pick({DType::Bool, DType::Int8, DType::Float16, DType::Complex128}));
      case Type::Options: return Boxed(TensorOptions());
      case Type::Function: return std::make_shared<const Block>();
      default: return Boxed();
    }
  }

  const Op& op_;
  std::mt19937 random_;
};

/// The call as a reader finds it in a file, where the weights are `AnyArguments::tensors()`.
Call through_a_file(const Call& call) {
  Code code;
  code.input_nesting.kind = Nesting::Kind::Tuple;
  for (int count = 0; count < 12; ++count) code.weights.push_back({"", Weight::Role::Constant, code.add_value(), {}});
  code.body.calls = {call};
  return decode(json::parse(json::print(encode(code)))).body.calls.at(0);
}

/// Whether `op` only lets Python give some parameters of `general` at other positions.
bool is_other_spelling(const Op& op, const Op& general) {
  const auto is_shared = [&](const Parameter& parameter) {
    return std::ranges::count(general.parameters, parameter.name, &Parameter::name) == 1;
  };
  return op.name == general.name && std::ranges::all_of(op.parameters, is_shared) &&
         !std::ranges::equal(op.parameters, general.parameters, {}, &Parameter::name, &Parameter::name);
}

TEST(StoredOps, AreFoundAgainAmongTheirOverloads) {
  for (const Op* op : stored_rows()) {
    AnyArguments any(*op);
    bool is_found = false;
    // Some arguments fit an earlier overload too, with the same meaning.
    for (int round = 0; round < 20 && !is_found; ++round) {
      const Op* found = through_a_file(any.next_call()).op;
      is_found = found == op || is_other_spelling(*op, *found);
    }
    EXPECT_TRUE(is_found) << signature(*op);
  }
}

TEST(StoredOps, SurviveAnyArguments) {
  int answered = 0, refused = 0;
  for (const Op* op : stored_rows()) {
    if (op->name == "counted_loop" || op->name == "batch_parallel") continue;  // they would loop for years
    AnyArguments any(*op);
    for (int round = 0; round < 40; ++round) {
      try {
        const Boxed result = evaluate(through_a_file(any.next_call()), AnyArguments::tensors());
        synchronize();
        ++answered;
      } catch (const Error&) {
        ++refused;
      } catch (const std::bad_alloc&) {
        ++refused;
      } catch (const std::exception& error) {
        ADD_FAILURE() << signature(*op) << " threw " << error.what();
      }
    }
  }
  EXPECT_GT(answered, refused / 10);
}

}  // namespace
}  // namespace treadle::program
