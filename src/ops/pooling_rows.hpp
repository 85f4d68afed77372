#pragma once

#include "door/table.hpp"

namespace treadle {

/// The row of a max pooling, whose last parameter chooses between two functions with different results. `kTypes` are
/// those of the parameters between the input and that one.
template <auto Plain, auto WithIndices, table::Type... kTypes>
table::Row row_with_indices(const char* signature, unsigned places, const char* doc) {
  using enum table::Type;
  static constexpr table::ParameterType kParameters[] = {{Tensor}, {kTypes}..., {Bool}};
  const table::Thunk call = [](const table::Boxed* arguments) {
    const bool return_indices = table::Boxing<bool>::unbox(arguments[std::size(kParameters) - 1]);
    return (return_indices ? table::op<WithIndices>("", 0, "") : table::op<Plain>("", 0, "")).call(arguments);
  };
  return {"", signature, places, doc, kParameters, Tensor, call};
}

template <auto Plain, auto WithIndices>
table::Row max_pool_row(const char* signature, const char* doc) {
  using enum table::Type;
  return row_with_indices<Plain, WithIndices, Ints, Ints, Ints, Ints, Bool>(signature, kFunction | kFunctional, doc);
}

template <auto Plain, auto WithIndices>
table::Row adaptive_max_pool_row(const char* signature) {
  return row_with_indices<Plain, WithIndices, table::Type::Ints>(
      signature, kFunctional, "Maxima of windows that are chosen to give a result of output_size.");
}

}  // namespace treadle
