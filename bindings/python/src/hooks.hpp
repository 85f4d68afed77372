#pragma once

#include "binding.hpp"

// Python's hooks on gradients live on the tape, where its collector cannot see them. A hook often leads back to its
// tensor, as a method of the model does, so a tensor answers for the hooks that would die with it.

namespace treadle::python {

/// For `tp_traverse` and `tp_clear` of the object that holds `tensor`.
int visit_hooks(const Tensor& tensor, visitproc visit, void* arg);
void clear_hooks(const Tensor& tensor);

}  // namespace treadle::python
