#pragma once

#include <vector>

#include "arguments.hpp"
#include "tensor/tracing.hpp"

// What the binding does differently while this thread is tracing: sizes and items are numbers of the program.

namespace treadle::program {
struct NumberArgument;
}

namespace treadle::python {

/// Whether `object` is a size, or a number computed from sizes, that a trace gave out.
bool is_traced_number(nb::handle object);
/// Its value. While tracing, the program gets a guard for it.
Scalar pinned_value(nb::handle number);

/// Which of the arguments are not constants: sizes, and tensors that serve as numbers. Needs `arguments.sources`.
std::vector<program::NumberArgument> traced_numbers_in(const Arguments& arguments);

nb::object traced_size(const Tensor& tensor, int64_t dim);
nb::object traced_shape(const Tensor& tensor);
nb::object traced_numel(const Tensor& tensor);
int64_t traced_rank(const Tensor& tensor);
bool traced_truth(const Tensor& tensor);

/// Whether the elements are real numbers, and few enough for the program to read one by one at each run.
bool has_traced_items(const Tensor& tensor);
/// `item()` and, where that holds, `tolist()`.
nb::object traced_item(const Tensor& tensor);
nb::object traced_list(const Tensor& tensor);

/// For tests of the C++ ops' own hooks: Python's calls go to them, and not straight to the tracer.
bool& traces_through_cpp();

}  // namespace treadle::python
