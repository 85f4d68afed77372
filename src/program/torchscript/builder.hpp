#pragma once

#include <memory>
#include <unordered_map>

#include "program/code.hpp"
#include "program/torchscript/pickle.hpp"

namespace treadle::torchscript {

/// What an expression of the archive's code stands for.
struct Item {
  enum class Kind : std::uint8_t {
    Plain,     ///< `argument`: a constant, a tensor or a number
    Size,      ///< a tensor of one int64, as a trace holds sizes. It stays the number `argument` where it can.
    Stored,    ///< `stored`: a module, or a tensor
    Sequence,  ///< `items`
    Results,   ///< those of the call `call`, which are counted when they are unpacked
    Name,      ///< `name`, such as "torch.add"; a method of `stored` if there is one
  };
  struct Sequence {
    program::Nesting::Kind kind = program::Nesting::Kind::Tuple;
    std::vector<Item> items{};
    std::vector<std::string> keys{};
  };

  static Item constant(table::Boxed value) { return {Kind::Plain, std::move(value)}; }
  static Item of(Sequence sequence);

  /// Null unless it is a constant of this type.
  template <class T>
  const T* as() const {
    return kind == Kind::Plain ? std::get_if<T>(std::get_if<table::Boxed>(&argument)) : nullptr;
  }
  bool is_none() const { return as<std::monostate>() != nullptr; }
  bool is_tensor() const;
  /// These fail for anything else.
  const Scalar& number() const;
  const std::vector<Item>& items() const;

  Kind kind = Kind::Plain;
  program::Argument argument = table::Boxed();
  const Pickled* stored = nullptr;
  std::shared_ptr<const Sequence> sequence{};
  std::size_t call = 0;
  std::string name{};
  /// Of a sequence: how many lie within each other.
  int depth = 0;
  /// Of a size.
  bool may_be_negative = false;
};

struct Arguments {
  /// None past the end.
  const Item& operator[](std::size_t position) const;

  std::vector<Item> positional;
  std::vector<std::pair<std::string, Item>> keywords{};
};

/// The code as it grows.
class Builder {
 public:
  /// Adds a call of a row. Keywords are as TorchScript writes them, with numbers for dtypes.
  Item call(std::string_view name, const Arguments& arguments);
  /// The number that a size or a tensor of one element holds.
  Item number_in(const Item& item, program::Reference::Kind kind);
  std::vector<Item> unpack(const Item& item, std::size_t count);
  /// A tensor, or a number that the code computes.
  program::Reference reference_of(const Item& item);
  void add_weight(const Pickled& tensor, std::string name, program::Weight::Role role);
  /// Counts work, which inlining could multiply without end.
  void spend(std::size_t steps);

  program::Code code;
  std::string scope;

 private:
  program::Argument argument_of(const Item& item, bool is_in_list = false);

  std::unordered_map<const Pickled*, program::Reference> weights_;
  std::size_t steps_ = 0;
};

/// Adds the calls that do what `torch.NAME` does in TorchScript. Fails with the name if there are none.
Item call_aten(Builder& builder, const std::string& name, const Arguments& arguments);

}  // namespace treadle::torchscript
