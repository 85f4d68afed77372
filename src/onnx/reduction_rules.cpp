// Reductions, orderings and products.

#include <cmath>
#include <set>

#include "core/geometry.hpp"
#include "onnx/rule.hpp"

namespace treadle::onnx {
namespace {

using enum DType;

/// Over the call's `dim`, which a tensor of no dimensions may be given too.
Value reduced(const Call& c, std::string_view how, const Value& x, bool keeps_dims) {
  const Shape dims = c["dim"].integers();
  return c.input().rank() == 0 ? x : reduce(how, x, dims, keeps_dims);
}

Value reduced(const Call& c, std::string_view how, const Value& x) { return reduced(c, how, x, c["keepdim"].flag()); }

/// ONNX orders no bools.
Value orderable(const Value& x) { return x.dtype == Bool ? cast(x, Int32) : x; }

/// Runtimes differ in whether a NaN wins, so `find` is also given 1 for each NaN and 0 for the rest.
Value with_nan_winning(const Call& c, const Value& otherwise, const auto& find) {
  if (is_integral(c.input().dtype)) return otherwise;
  const Value is_nan = cast(node("IsNaN", {c.input()}), Int32);
  return where(cast(reduced(c, "Max", is_nan), Bool), find(is_nan), otherwise);
}

Value extreme(const Call& c, const std::string& how) {
  const Value x = orderable(c.input());
  return with_nan_winning(c, reduced(c, how, x),
                          [&](const Value& /*is_nan*/) { return c.graph.constant(std::nan(""), x.dtype); });
}

Value position_of_extreme(const Call& c, const std::string& how) {
  const bool keeps_dims = c["keepdim"].flag();
  const auto position = [&](const Value& x, const std::string& type = "ArgMax") {
    if (c["dim"] && c.input().rank() > 0)
      return node(type, {x}, {{"axis", c.dim()}, {"keepdims", int64_t{keeps_dims}}});
    return reshape(node(type, {reshape(x, Shape{-1})}), Shape(keeps_dims ? c.input().rank() : 0, 1));
  };
  return with_nan_winning(c, position(orderable(c.input()), "Arg" + how), position);
}

Results extreme_in_any_form(const Call& c, const std::string& how) {
  if (c["other"]) return node(how, {orderable(c[0].as(c.dtype)), orderable(c["other"].as(c.dtype))});
  return c["dim"] ? Values{extreme(c, how), position_of_extreme(c, how)} : Values{extreme(c, how)};
}

Value count_true(const Call& c, const Value& holds) { return reduced(c, "Sum", cast(holds, Int64)); }

Values variance_and_mean(const Call& c) {
  const Value& x = c.input();
  const Value centred = x - reduced(c, "Mean", x, true);
  const Value squares = reduced(c, "Sum", centred * centred);
  const double correction = c["correction"] ? c["correction"].real() : (!c["unbiased"] || c["unbiased"].flag());
  const Value count = cast(node("Size", {x}) / node("Max", {node("Size", {squares}), 1}), x.dtype);
  const Value variance = squares / node("Max", {count - correction, 0});
  return {c.op.name.starts_with("std") ? node("Sqrt", {variance}) : variance, reduced(c, "Mean", x)};
}

Value norm(const Call& c, const Value& x, double order, bool keeps_dims) {
  if (order == 1 || order == 2) return reduced(c, order == 1 ? "L1" : "L2", x, keeps_dims);
  const Value magnitude = node("Abs", {x});
  if (std::isinf(order)) return reduced(c, order > 0 ? "Max" : "Min", magnitude, keeps_dims);
  if (order == 0) return reduced(c, "Sum", cast(cast(x, Bool), x.dtype), keeps_dims);
  return node("Pow", {reduced(c, "Sum", node("Pow", {magnitude, order}), keeps_dims), 1 / order});
}

Results vector_norm(const Call& c) {
  const bool is_matrix = c["dim"] ? c["dim"].values.size() == 2 : c.input().rank() == 2;
  const bool is_frobenius = !c[1] || c[1].text() == "fro";
  if (!is_frobenius && (!c[1].text().empty() || (c.op.places == kLinalg && c.op.name == "norm" && is_matrix)))
    c.refuse("for this norm of a matrix");
  return norm(c, c[0].as(c.dtype), is_frobenius ? 2 : c[1].real(), c["keepdim"].flag());
}

Value normalized(const Call& c, const Value& x, double order) {
  return x / node("Max", {norm(c, x, order, true), c["eps"].real()});
}

Results cosine_similarity(const Call& c) {
  const Value a = node("Expand", {c[0].as(c.dtype), sizes(c[1].value())});
  const Value b = node("Expand", {c[1].as(c.dtype), sizes(a)});
  return reduce("Sum", normalized(c, a, 2) * normalized(c, b, 2), c["dim"].integers(), false);
}

Values top(const Call& c, const Value& count, bool is_largest) {
  const Value x = orderable(c.input());
  const Attributes attributes{{"axis", c.dim()}, {"largest", int64_t{is_largest}}};
  return c.graph.add_node("TopK", {x, vector({count})}, attributes, {x.dtype, Int64});
}

Values sorted(const Call& c) { return top(c, size(c.input(), c.dim()), c["descending"].flag()); }

Value softmax(const Call& c, const char* type) {
  const int64_t rank = c.input().rank();
  const int64_t dim = c["dim"] || rank == 0 ? c.dim() : (rank == 1 || rank == 3 ? 0 : 1);
  return node(type, {c[0].as(c.dtype)}, {{"axis", dim}});
}

Results differences(const Call& c) {
  const int64_t dim = c["dim"].integer();
  Values parts;
  for (const Value& part : {c["prepend"].as(c.dtype), c[0].as(c.dtype), c["append"].as(c.dtype)}) {
    if (part) parts.push_back(part);
  }
  Value x = concatenate(parts, dim);
  for (int64_t i = 0; i < c["n"].integer(); ++i)
    x = node(c.dtype == Bool ? "Xor" : "Sub", {slice(x, dim, 1, INT64_MAX), slice(x, dim, 0, -1)});
  return x;
}

Results add_product(const Call& c) {
  const Value& addend = c.input();
  const double alpha = c["alpha"].real();
  const double beta = c["beta"].real();
  if (c.op.name == "addmm" && is_floating(c.dtype) && beta != 0)
    return node("Gemm", {c[1].value(), c[2].value(), addend}, {{"alpha", alpha}, {"beta", beta}});
  const Value product = node("MatMul", {c[1].value(), c[2].value()}) * alpha;
  return beta == 0 ? product : product + addend * beta;
}

/// ONNX Runtime takes no other subscripts. They keep their order, which is that of an implicit result.
std::string equation_in_lower_case(const Call& call) {
  std::string equation = call["equation"].text();
  std::erase(equation, ' ');
  const auto is_letter = [](char c) { return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z'); };
  std::set<char> letters;
  std::ranges::copy_if(equation, std::inserter(letters, letters.end()), is_letter);
  if (letters.size() > 26) call.refuse("more than 26 subscripts");
  for (char& c : equation) {
    if (is_letter(c)) c = static_cast<char>('a' + std::distance(letters.begin(), letters.find(c)));
  }
  return equation;
}

/// In ONNX, a subscript has one size in all operands, so one of size 1 is stretched to that of another.
void stretch_subscripts(Values& operands, const std::vector<std::string_view>& terms) {
  const auto dim_of = [&](std::size_t i, std::size_t place) {
    const bool is_after_dots = terms[i].find('.') < place;
    return static_cast<int64_t>(place) + (is_after_dots ? operands[i].rank() - std::ssize(terms[i]) : 0);
  };
  const Values given = operands;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (std::size_t place = 0; place < terms[i].size(); ++place) {
      if (terms[i][place] == '.' || given[i].shape[dim_of(i, place)] != 1) continue;
      for (std::size_t other = 0; other < terms.size(); ++other) {
        const std::size_t there = terms[other].find(terms[i][place]);
        if (there == std::string_view::npos || given[other].shape[dim_of(other, there)] == 1) continue;
        const Shape later(given[i].rank() - 1 - dim_of(i, place), 1);
        operands[i] = node("Expand", {operands[i], vector({size(given[other], dim_of(other, there)), later})});
        operands[i].shape = given[i].shape;
      }
    }
  }
}

Results einsum(const Call& c) {
  const std::string equation = equation_in_lower_case(c);
  // In ONNX, every ellipsis stands for equally many dimensions.
  Values operands = c["operands"].values;
  std::vector<std::string_view> terms;
  int64_t widest = 0;
  std::string_view rest = std::string_view(equation).substr(0, equation.find('-'));
  for (const Value& operand : operands) {
    terms.push_back(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(terms.back().size() + 1, rest.size()));
    if (terms.back().find('.') != std::string_view::npos)
      widest = std::max(widest, operand.rank() + 3 - std::ssize(terms.back()));
  }
  stretch_subscripts(operands, terms);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto dots = static_cast<int64_t>(terms[i].find('.'));
    for (int64_t width = operands[i].rank() + 3 - std::ssize(terms[i]); dots >= 0 && width < widest; ++width)
      operands[i] = unsqueeze(operands[i], dots);
  }
  return c.graph.add_node("Einsum", operands, {{"equation", equation}}, {c.dtype});
}

const Rules kRules{
    TREADLE_RULE("sum", reduced(c, "Sum", c[0].as(c.dtype))),
    TREADLE_RULE("mean", reduced(c, "Mean", c[0].as(c.dtype))),
    TREADLE_RULE("prod", reduced(c, "Prod", c[0].as(c.dtype))),
    TREADLE_RULE("logsumexp", reduced(c, "LogSumExp", c[0].as(c.dtype))),
    TREADLE_RULE("amax", extreme(c, "Max")),
    TREADLE_RULE("amin", extreme(c, "Min")),
    TREADLE_RULE("max", extreme_in_any_form(c, "Max")),
    TREADLE_RULE("min", extreme_in_any_form(c, "Min")),
    TREADLE_RULE("argmax", position_of_extreme(c, "Max")),
    TREADLE_RULE("argmin", position_of_extreme(c, "Min")),
    TREADLE_RULE("count_nonzero", count_true(c, c[0].as(Bool))),
    TREADLE_RULE("any", node("Greater", {count_true(c, c[0].as(Bool)), 0})),
    TREADLE_RULE("all", node("Equal", {count_true(c, node("Not", {c[0].as(Bool)})), 0})),
    TREADLE_RULE("var std var_mean std_mean", variance_and_mean(c)),
    {"norm linalg.norm linalg.vector_norm", vector_norm},
    TREADLE_RULE("normalize", normalized(c, c.input(), c["p"].real())),
    {"cosine_similarity", cosine_similarity},
    TREADLE_RULE("softmax", softmax(c, "Softmax")),
    TREADLE_RULE("log_softmax", softmax(c, "LogSoftmax")),
    TREADLE_RULE("cumsum", node("CumSum", {c[0].as(c.dtype), c.graph.constant(c.dim(), Int64)})),
    {"diff", differences},
    TREADLE_RULE("topk", top(c, c["k"].value(), c["largest"].flag())),
    TREADLE_RULE("sort", sorted(c)),
    TREADLE_RULE("argsort", sorted(c)[1]),

    TREADLE_RULE("matmul mm bmm mv dot", node("MatMul", {c.input(), c[1].value()})),
    TREADLE_RULE("outer ger", unsqueeze(c[0].as(c.dtype), 1) * c[1].as(c.dtype)),
    {"addmm baddbmm", add_product},
    {"einsum", einsum},
};

}  // namespace
}  // namespace treadle::onnx
