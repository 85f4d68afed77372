#pragma once

#include <functional>
#include <string>

#include "treadle/nn.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/pointwise.hpp"

namespace treadle {

struct Residual : nn::Module {
  nn::Linear& inner = register_module("inner", nn::Linear(4, 4));
  Tensor gain = register_parameter("gain", ones({4}));
  Tensor forward(const Tensor& x) override { return x + gain * relu(inner(x)); }
};

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace treadle
