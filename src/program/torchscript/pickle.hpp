#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "program/torchscript/zip.hpp"
#include "treadle/tensor.hpp"

// The pickles of a TorchScript archive, as data. Nothing that they name is called.

namespace treadle::torchscript {

struct Pickled {
  enum class Kind : std::uint8_t { None, Number, String, Tuple, List, Dict, Global, Object, Storage, Tensor };

  /// Of a dict or an object: the value under a string; null if there is none.
  const Pickled* find(std::string_view key) const;

  Kind kind = Kind::None;
  Scalar number{};
  /// A string; or the qualified name of a global, or of an object's class.
  std::string_view text{};
  /// In a dict or an object, keys and values take turns. A storage has the fields that identify it.
  std::vector<const Pickled*> items{};
  Tensor tensor{};
};

/// Owns what it has read.
class Unpickler {
 public:
  explicit Unpickler(Zip& zip) : zip_(zip) {}

  /// The member `name`.pkl, whose storages are in the folder `name`. With `are_shapes`, tensors have no elements.
  const Pickled& read(const std::string& name, bool are_shapes = false);

  /// The type of the first device other than the CPU that a storage was on; or else "cpu".
  std::string origin = "cpu";

 private:
  class Machine;

  Zip& zip_;
  std::deque<Pickled> values_;
  std::deque<std::string> names_;
  /// By their members; and tensors by those and their layouts, so that tied weights are one tensor.
  std::map<std::string, Tensor> tensors_;
};

/// From the number that TorchScript has for it.
DType dtype_numbered(int64_t number);

}  // namespace treadle::torchscript
