#include <fmt/core.h>

#include "backends/xla/stablehlo/primitives.hpp"

namespace treadle::xla::hlo {

// XLA transforms the last dimension, and its inverses divide by the length.
Array lower_fourier(const ir::Node& node, const Array& x) {
  using ir::Prim;
  const auto [outer, length, inner] = ir::Fold::from(node.attributes);
  const bool is_inverse = node.prim == Prim::InverseRealFft || (node.prim == Prim::Fft && node.attributes[3] != 0);
  const std::string kind = fmt::format("{}{}FFT", is_inverse ? "I" : "", node.prim == Prim::Fft ? "" : "R");
  Array lines = op("fft", {transpose(x, {0, 2, 1})}, {node.dtype, {outer, inner, node.shape[1]}},
                   fmt::format("fft_type = #stablehlo<fft_type {}>, fft_length = {}", kind, list({length})));
  const auto unscaled = [&](const Array& real) { return real * like(real, static_cast<double>(node.attributes[1])); };
  if (is_inverse && is_complex(node.dtype)) {
    const Type part{real_dtype(node.dtype), lines.shape};
    lines = op("complex", {unscaled(op("real", {lines}, part)), unscaled(op("imag", {lines}, part))}, lines.type());
  } else if (is_inverse) {
    lines = unscaled(lines);
  }
  return transpose(lines, {0, 2, 1});
}

}  // namespace treadle::xla::hlo
