// Elementwise ops, and the numbers and guards of a program.

#include <cmath>
#include <limits>
#include <numbers>

#include "core/fail.hpp"
#include "onnx/rule.hpp"
#include "treadle/ops/pointwise.hpp"

namespace treadle::onnx {
namespace {

using enum DType;

/// The first argument, and the second, in the dtype of the result.
Value x(const Call& c) { return c[0].as(c.dtype); }
Value y(const Call& c) { return c[1].as(c.dtype); }
Value truth(const Argument& argument) { return argument.as(Bool); }
Value number(const Call& c, const Scalar& value) { return c.graph.constant(value, c.dtype); }

Value scaled(const Value& term, const Argument& factor) {
  const Tensor* known = factor.value().constant();
  return !factor || (known && known->item().equals(1)) ? term : term * factor.as(term.dtype);
}

Value compared(const Call& c, const Argument& a, std::string_view relation, const Argument& b) {
  const auto operand = [](const Argument& argument) {
    const auto* tensor = std::get_if<Tensor>(&argument.example);
    return tensor ? Operand(*tensor) : Operand(std::get<Scalar>(argument.example));
  };
  const bool are_numbers = c.op.places == 0;
  const DType dtype =
      are_numbers ? promote_types(a.value().dtype, b.value().dtype) : result_type(operand(a), operand(b));
  return compare(a.as(dtype), relation, b.as(dtype));
}

Value rounded(const char* type, const Value& a) { return is_integral(a.dtype) ? a : node(type, {a}); }
Value truncated(const Value& a) { return rounded("Floor", node("Abs", {a})) * node("Sign", {a}); }

Value have_other_signs(const Value& a, const Value& b) { return node("Less", {node("Sign", {a}) * b, 0}); }

Value floor_quotient(const Value& a, const Value& b) {
  if (is_integral(a.dtype)) return (a - node("Mod", {a, b})) / b;
  const Value rest = node("Mod", {a, b}, {{"fmod", 1}});
  const Value quotient = node("Round", {(a - rest) / b}) - cast(have_other_signs(rest, b), a.dtype);
  return where(node("Equal", {b, 0}), a / b, quotient);
}

Results divide(const Call& c) {
  const std::string mode = c["rounding_mode"].text();
  if (mode == "floor") return floor_quotient(x(c), y(c));
  return mode == "trunc" && is_floating(c.dtype) ? truncated(x(c) / y(c)) : x(c) / y(c);
}

Results remainder(const Call& c) {
  if (is_integral(c.dtype)) return node("Mod", {x(c), y(c)});
  const Value rest = node("Mod", {x(c), y(c)}, {{"fmod", 1}});
  return where(have_other_signs(rest, y(c)), rest + y(c), rest);
}

Value bitwise(const Call& c, const std::string& type) {
  if (c.dtype != Bool) need_opset(c.graph, 18, c.op.name + " of integers");
  const std::string full = c.dtype == Bool ? type : "Bitwise" + type;
  return type == "Not" ? node(full, {x(c)}) : node(full, {x(c), y(c)});
}

Value extremum(const char* type, const Value& a, const Value& b) {
  if (a.dtype == Bool) return node(std::string_view(type) == "Max" ? "Or" : "And", {a, b});
  return b ? node(type, {a, b}) : a;
}

Value clamped(const Value& a, const Value& low, const Value& high) {
  const auto is_plain = [](const Value& bound) {
    return !bound || (bound.constant() && bound.shape.empty() && !std::isnan(bound.constant()->item<double>()));
  };
  if (is_plain(low) && is_plain(high)) return node("Clip", {a, low, high});
  return extremum("Min", extremum("Max", a, low), high);
}

Results gelu(const Call& c) {
  const Value a = x(c);
  const bool is_exact = c["approximate"].text() != "tanh";
  if (c.graph.opset >= 20) return node("Gelu", {a}, {{"approximate", is_exact ? "none" : "tanh"}});
  if (is_exact) return a * (node("Erf", {a / std::numbers::sqrt2}) + 1) * 0.5;
  return a * (node("Tanh", {(a + a * a * a * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi)}) + 1) * 0.5;
}

Value softplus(const Value& a) { return node("Softplus", {a}); }

Results softplus_with_threshold(const Call& c) {
  const Value steep = scaled(x(c), c["beta"]);
  return where(node("Greater", {steep, c["threshold"].as(c.dtype)}), x(c), softplus(steep) / c["beta"].as(c.dtype));
}

/// `exact` is `approximate` but for the rounding of `near`, which is made good by their ratio.
Value corrected(const Value& approximate, const Value& exact, const Value& near) {
  const Value is_usable = node("And", {node("Less", {node("Abs", {exact}), 0.5}), node("Greater", {near * near, 0})});
  return where(is_usable, approximate * (exact / near), where(node("Equal", {near, 0}), exact, approximate));
}

Value is_infinite(const Value& a) { return node("IsInf", {cast(a, a.dtype == Float64 ? Float64 : Float32)}); }
Value is_nan(const Value& a) { return node("IsNaN", {cast(a, is_integral(a.dtype) ? Float32 : a.dtype)}); }

Results nan_to_num(const Call& c) {
  if (is_integral(c.dtype)) return x(c);
  if (c.dtype != Float32 && !(c["posinf"] && c["neginf"])) c.refuse("without `posinf` and `neginf`, but for float32");
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Value bound = where(node("Greater", {x(c), 0}), c["posinf"] ? c["posinf"].as(c.dtype) : number(c, kLargest),
                            c["neginf"] ? c["neginf"].as(c.dtype) : number(c, -kLargest));
  return where(is_nan(x(c)), c["nan"] ? c["nan"].as(c.dtype) : number(c, 0), where(is_infinite(x(c)), bound, x(c)));
}

Results guard(const Call& c) {
  const std::string relation = c["relation"].text();
  const std::string subject = c["subject"].text();
  const bool is_trivial = c["a"].value().id == c["b"].value().id && relation == "==";
  const std::string bound = c["b"].value().constant() ? to_string(c["b"].number()) : "the other";
  if (!is_trivial)
    c.graph.require(compared(c, c["a"], relation, c["b"]), fmt::format("{} must be {} {}", subject, relation, bound));
  return {};
}

Value all_equal(const Value& a, const Value& b) {
  const auto all = [](const Value& holds) { return cast(reduce("Min", cast(holds, Int32), {}, false), Bool); };
  if (a.rank() != b.rank()) return a.graph->constant(false, Bool);
  const Value elements = all(compare(a, "==", b));
  return a.rank() == 0 ? elements : node("And", {all(compare(sizes(a), "==", sizes(b))), elements});
}

Results guard_elements(const Call& c) {
  c.graph.require(all_equal(c[0].value(), c[1].value()), c["subject"].text() + " must have the traced elements");
  return {};
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UNARY(names, type) TREADLE_RULE(names, node(type, {x(c)}))

const Rules kRules{
    UNARY("abs absolute", "Abs"),
    UNARY("neg negative", "Neg"),
    TREADLE_RULE("sign sgn", cast(compare(x(c), ">", number(c, 0)), c.dtype) - cast(compare(x(c), "<", number(c, 0)), c.dtype)),
    UNARY("exp", "Exp"),
    UNARY("log", "Log"),
    UNARY("sqrt", "Sqrt"),
    UNARY("reciprocal", "Reciprocal"),
    UNARY("sin", "Sin"),
    UNARY("cos", "Cos"),
    UNARY("tan", "Tan"),
    UNARY("asin arcsin", "Asin"),
    UNARY("acos arccos", "Acos"),
    UNARY("atan arctan", "Atan"),
    UNARY("sinh", "Sinh"),
    UNARY("cosh", "Cosh"),
    UNARY("tanh", "Tanh"),
    UNARY("asinh arcsinh", "Asinh"),
    UNARY("acosh arccosh", "Acosh"),
    UNARY("atanh arctanh", "Atanh"),
    UNARY("erf special.erf", "Erf"),
    UNARY("sigmoid special.expit", "Sigmoid"),
    UNARY("relu", "Relu"),
    UNARY("selu", "Selu"),
    UNARY("softsign", "Softsign"),
    UNARY("hardswish", "HardSwish"),
    TREADLE_RULE("floor", rounded("Floor", x(c))),
    TREADLE_RULE("ceil", rounded("Ceil", x(c))),
    TREADLE_RULE("round", rounded("Round", x(c))),
    TREADLE_RULE("trunc fix", truncated(x(c))),
    TREADLE_RULE("frac", x(c) - truncated(x(c))),
    TREADLE_RULE("square", x(c) * x(c)),
    TREADLE_RULE("rsqrt", node("Reciprocal", {node("Sqrt", {x(c)})})),
    TREADLE_RULE("exp2", node("Pow", {2, x(c)})),
    TREADLE_RULE("log2", node("Log", {x(c)}) / std::numbers::ln2),
    TREADLE_RULE("log10", node("Log", {x(c)}) / std::numbers::ln10),
    TREADLE_RULE("log1p", corrected(node("Log", {x(c) + 1}), x(c), (x(c) + 1) - 1)),
    TREADLE_RULE("expm1", corrected(node("Exp", {x(c)}) - 1, x(c), node("Log", {node("Exp", {x(c)})}))),
    TREADLE_RULE("isnan", is_nan(c.input())),
    TREADLE_RULE("isinf", is_infinite(c.input())),
    TREADLE_RULE("isfinite", node("Not", {node("Or", {is_nan(c.input()), is_infinite(c.input())})})),
    {"nan_to_num", nan_to_num},

    {"gelu", gelu},
    {"softplus", softplus_with_threshold},
    TREADLE_RULE("silu", x(c) * node("Sigmoid", {x(c)})),
    TREADLE_RULE("mish", x(c) * node("Tanh", {softplus(x(c))})),
    TREADLE_RULE("logsigmoid", node("Neg", {softplus(node("Neg", {x(c)}))})),
    TREADLE_RULE("relu6", node("Clip", {x(c), 0, 6})),
    TREADLE_RULE("hardtanh", clamped(x(c), c["min_val"].as(c.dtype), c["max_val"].as(c.dtype))),
    TREADLE_RULE("hardsigmoid", node("HardSigmoid", {x(c)}, {{"alpha", 1.0 / 6}, {"beta", 0.5}})),
    TREADLE_RULE("leaky_relu", node("LeakyRelu", {x(c)}, {{"alpha", c["negative_slope"].real()}})),
    TREADLE_RULE("elu", node("Elu", {x(c)}, {{"alpha", c["alpha"].real()}})),
    TREADLE_RULE("celu", node("Celu", {x(c)}, {{"alpha", c["alpha"].real()}})),

    TREADLE_RULE("add", c.dtype == Bool ? node("Or", {x(c), y(c)}) : x(c) + scaled(c["other"].as(c.dtype), c["alpha"])),
    TREADLE_RULE("sub subtract", x(c) - scaled(c["other"].as(c.dtype), c["alpha"])),
    TREADLE_RULE("rsub", c["other"].as(c.dtype) - scaled(x(c), c["alpha"])),
    TREADLE_RULE("mul multiply number_mul", node(c.dtype == Bool ? "And" : "Mul", {x(c), y(c)})),
    {"div divide true_divide number_div", divide},
    TREADLE_RULE("floor_divide number_floor_divide", floor_quotient(x(c), y(c))),
    {"remainder number_remainder", remainder},
    TREADLE_RULE("fmod", node("Mod", {x(c), y(c)}, {{"fmod", 1}})),
    TREADLE_RULE("pow number_pow", node("Pow", {x(c), y(c)})),
    TREADLE_RULE("maximum", extremum("Max", x(c), y(c))),
    TREADLE_RULE("minimum", extremum("Min", x(c), y(c))),
    TREADLE_RULE("clamp clip clamp_min clamp_max", clamped(x(c), c["min"].as(c.dtype), c["max"].as(c.dtype))),
    TREADLE_RULE("lerp", x(c) + c["weight"].as(c.dtype) * (y(c) - x(c))),
    TREADLE_RULE("addcmul", x(c) + scaled(c["tensor1"].as(c.dtype) * c["tensor2"].as(c.dtype), c["value"])),
    TREADLE_RULE("addcdiv", x(c) + scaled(c["tensor1"].as(c.dtype) / c["tensor2"].as(c.dtype), c["value"])),
    TREADLE_RULE("masked_fill", where(truth(c["mask"]), c["value"].as(c.dtype), x(c))),
    {"where",
     [](const Call& c) -> Results {
       if (!c["other"]) c.refuse("without values to choose from");
       return where(truth(c["condition"]), c["input"].as(c.dtype), c["other"].as(c.dtype));
     }},

    TREADLE_RULE("eq", compared(c, c[0], "==", c[1])),
    TREADLE_RULE("ne not_equal", compared(c, c[0], "!=", c[1])),
    TREADLE_RULE("lt less", compared(c, c[0], "<", c[1])),
    TREADLE_RULE("le less_equal", compared(c, c[0], "<=", c[1])),
    TREADLE_RULE("gt greater", compared(c, c[0], ">", c[1])),
    TREADLE_RULE("ge greater_equal", compared(c, c[0], ">=", c[1])),
    TREADLE_RULE("logical_not", node("Not", {truth(c[0])})),
    TREADLE_RULE("logical_and", node("And", {truth(c[0]), truth(c[1])})),
    TREADLE_RULE("logical_or", node("Or", {truth(c[0]), truth(c[1])})),
    TREADLE_RULE("logical_xor", node("Xor", {truth(c[0]), truth(c[1])})),
    TREADLE_RULE("bitwise_not", bitwise(c, "Not")),
    TREADLE_RULE("bitwise_and", bitwise(c, "And")),
    TREADLE_RULE("bitwise_or", bitwise(c, "Or")),
    TREADLE_RULE("bitwise_xor", bitwise(c, "Xor")),

    TREADLE_RULE("number_add", x(c) + y(c)),
    TREADLE_RULE("number_sub", x(c) - y(c)),
    TREADLE_RULE("number_floor", rounded("Floor", c.input())),
    TREADLE_RULE("number_ceil", rounded("Ceil", c.input())),
    TREADLE_RULE("number_compare", compared(c, c["a"], c["relation"].text(), c["b"])),
    TREADLE_RULE("item", reshape(c.input(), Shape{})),
    {"guard", guard},
    {"guard_elements", guard_elements},
};

}  // namespace
}  // namespace treadle::onnx
