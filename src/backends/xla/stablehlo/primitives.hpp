#pragma once

#include "backends/xla/stablehlo/builder.hpp"
#include "ir/graph.hpp"

// The primitives, by family. Operands have the shapes of their `ir::Use`; a result may have any shape that holds its
// elements in row-major order.

namespace treadle::xla::hlo {

/// All elementwise primitives but `Check`.
Array lower_elementwise(Builder& builder, const ir::Node& node, const Arrays& operands);
Array lower_reduction(const ir::Node& node, const Array& x);

Array lower_scatter(const ir::Node& node, const Array& base, const Array& starts, const Array& values);
Array lower_scan(const ir::Node& node, const Array& x);
Array lower_arg_sort(const ir::Node& node, const Array& rows);
Array lower_search_sorted(const ir::Node& node, const Array& sorted, const Array& values);

Array lower_matmul(const ir::Node& node, const Array& a, const Array& b);
Array lower_convolution(const ir::Node& node, const Array& a, const Array& b);
Arrays lower_pooling(const ir::Node& node, const Arrays& operands);
Array lower_fourier(const ir::Node& node, const Array& x);

bool can_factorise(ir::Prim prim, const Shape& shape);
Arrays lower_factorisation(const ir::Node& node, const Arrays& operands);

/// "dense<[[1, 1], [0, 2]]> : tensor<2x2xi64>"
std::string padding_pairs(const Shape& before, const Shape& after);

}  // namespace treadle::xla::hlo
