#pragma once

#include <span>
#include <string>
#include <vector>

#include "binding.hpp"
#include "core/base.hpp"
#include "door/table.hpp"

namespace treadle::python {

/// The arguments of a vectorcall.
struct Call {
  std::span<PyObject* const> positional;
  /// A tuple, or null. Its values follow the positional arguments.
  PyObject* keywords;
};

struct Arguments {
  std::span<table::Boxed> all() { return {boxed.data(), boxed.size()}; }

  SmallVector<table::Boxed, 12> boxed;
  /// The arguments that the binding itself acts on.
  PyObject* out = nullptr;
  bool inplace = false;
  /// If it is set, it gets the object that each of `boxed` came from; None for a default.
  std::vector<nb::object>* sources = nullptr;
};

/// Matches Python's arguments to the parameters of one row of the table.
class Signature {
 public:
  struct Extras {
    bool out = false;
    bool inplace = false;
  };

  Signature(const table::Op& op, Extras extras);

  const table::Op& op() const { return *op_; }
  /// "(input, dim=None)", with types if `annotated`.
  std::string text(bool annotated) const;

  /// Without a rival overload, `lenient` takes an integer for a bool. `why`, if not null, gets the cause of a mismatch.
  bool match(const Call& call, bool lenient, Arguments& arguments, std::string* why) const;

 private:
  int index_of(PyObject* keyword) const;

  const table::Op* op_;
  Extras extras_;
  /// Interned, one for each parameter.
  std::vector<PyObject*> names_;
};

nb::object wrap_boxed(table::Boxed value);

}  // namespace treadle::python
