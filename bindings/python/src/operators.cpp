#include <vector>

#include "core/fail.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "overrides.hpp"
#include "tracing.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/pointwise.hpp"
#include "treadle/ops/view.hpp"

// Python's operators and protocols on tensors.

namespace treadle::python {
namespace {

using A = const Operand&;
using Binary = Tensor (*)(A, A);

/// A tensor, a number, or a NumPy array, which `converted` then holds.
std::optional<Operand> as_operand(PyObject* object, Tensor& converted) {
  if (const Tensor* tensor = as_tensor(object)) return *tensor;
  // A traced size has reflected operators, which keep it a size.
  if (is_tracing() && is_traced_number(object)) return std::nullopt;
  if (const std::optional<Scalar> number = as_scalar(object)) return *number;
  if (is_numpy(object, "ndarray")) return converted = tensor_from_data(object, {.device = kCpu});
  return std::nullopt;
}

/// The name of the method that an override sees for an operator.
struct Method {
  consteval Method(const char* text) { std::copy_n(text, std::char_traits<char>::length(text), name); }
  char name[24]{};
};

/// The method takes no array, and an unknown operand keeps its turn.
nb::object call_overridden(const char* method, PyObject* self, PyObject* other) {
  Tensor converted;
  if (!has_override(other) && !as_operand(other, converted)) return nb::borrow(Py_NotImplemented);
  return call_overrides(method, {self, converted.defined() ? wrap(converted).ptr() : other});
}

template <class Op>
nb::object with_operands(PyObject* left, PyObject* right, const Op& op) {
  Tensor converted;
  const std::optional<Operand> a = as_operand(left, converted);
  const std::optional<Operand> b = as_operand(right, converted);
  return a && b ? wrap(op(*a, *b)) : nb::borrow(Py_NotImplemented);
}

template <Binary kOp, Method kMethod, Method kReflected>
PyObject* binary(PyObject* left, PyObject* right) {
  return guarded([&] {
    if (!is_overridden({left, right})) [[likely]]
      return with_operands(left, right, kOp);
    return as_tensor(left) ? call_overridden(kMethod.name, left, right) : call_overridden(kReflected.name, right, left);
  });
}

/// `kOperator` is Python's own form of `kOp`.
template <Binary kOp, binaryfunc kOperator, Method kMethod>
PyObject* in_place(PyObject* self, PyObject* other) {
  return guarded([&] {
    if (is_overridden({self, other})) return call_overridden(kMethod.name, self, other);
    if (is_tracing() && is_traced_number(other)) {
      return wrap(to_tensor(self).update_(
          [&](const Tensor& before) -> Tensor { return to_tensor(owned(kOperator(wrap(before).ptr(), other))); }));
    }
    return with_operands(self, other, [&](A target, A b) {
      const OpCall call("in-place operator");
      return target.tensor().update_([&](const Tensor& before) { return kOp(before, self == other ? before : b); });
    });
  });
}

template <Tensor (*kOp)(const Tensor&), Method kMethod>
PyObject* unary(PyObject* self) {
  return guarded(
      [&] { return is_overridden({self}) ? call_overrides(kMethod.name, {self}) : wrap(kOp(to_tensor(self))); });
}

template <binaryfunc kPower>
PyObject* without_modulus(PyObject* base, PyObject* exponent, PyObject* modulus) {
  return modulus == Py_None ? kPower(base, exponent) : Py_NewRef(Py_NotImplemented);
}

Tensor matrix_product(A a, A b) {
  if (!a.is_tensor() || !b.is_tensor()) fail(ErrorKind::Type, "matmul: both operands must be tensors");
  return matmul(a.tensor(), b.tensor());
}

PyObject* compare(PyObject* self, PyObject* other, int relation) {
  constexpr Binary kRelations[] = {lt, le, eq, ne, gt, ge};
  constexpr const char* kMethods[] = {"lt", "le", "__eq__", "ne", "gt", "ge"};
  return guarded([&] {
    return is_overridden({self, other}) ? call_overridden(kMethods[relation], self, other)
                                        : with_operands(self, other, kRelations[relation]);
  });
}

/// Runs `body` as a slot that returns a number, or -1 for an error.
template <class Result, class Body>
Result guarded_number(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    set_python_error();
    return -1;
  }
}

int truth(PyObject* self) {
  return guarded_number<int>([&] {
    const Tensor& x = to_tensor(self);
    if (is_tracing()) return traced_truth(x);
    if (x.numel() != 1) fail("the truth of a tensor of shape {} is ambiguous; use any() or all()", x.shape());
    return x.item<bool>();
  });
}

Py_ssize_t length(PyObject* self) {
  return guarded_number<Py_ssize_t>([&] {
    const Tensor& x = to_tensor(self);
    if (x.dim() == 0) fail(ErrorKind::Type, "len() of a 0-d tensor");
    return x.size(0);
  });
}

template <unaryfunc kConvert>
PyObject* to_number(PyObject* self) {
  return guarded([&] {
    const Tensor& x = to_tensor(self);
    if (x.numel() != 1)
      fail(ErrorKind::Value, "only a tensor of one element is a number, not one of shape {}", x.shape());
    return owned(kConvert(wrap(x.item()).ptr()));
  });
}

PyObject* to_index(PyObject* self) {
  return guarded([&] {
    const Tensor& x = to_tensor(self);
    if (x.numel() != 1 || !is_integral(x.dtype())) {
      fail(ErrorKind::Type, "only an integer tensor of one element is an index, not {} {}", x.dtype(), x.shape());
    }
    return wrap(Scalar(x.item().integer()));
  });
}

PyObject* iterate(PyObject* self) {
  return guarded([&]() -> nb::object {
    const Tensor& x = to_tensor(self);
    if (x.dim() == 0) fail(ErrorKind::Type, "iteration over a 0-d tensor");
    return nb::iter(is_overridden({self}) ? call_overrides("unbind", {self}) : wrap_all(unbind(x)));
  });
}

PyObject* subscript(PyObject* self, PyObject* key) {
  return guarded([&] {
    return is_overridden({self, key}) ? call_overrides("__getitem__", {self, key}) : get_item(to_tensor(self), key);
  });
}

int assign_subscript(PyObject* self, PyObject* key, PyObject* value) {
  return guarded_number<int>([&] {
    if (!value) fail(ErrorKind::Type, "the elements of a tensor cannot be deleted");
    if (is_overridden({self, key, value})) {
      call_overrides("__setitem__", {self, key, value});
    } else {
      set_item(to_tensor(self), key, value);
    }
    return 0;
  });
}

/// A subclass's name stands in place of "tensor", and the lines below stay aligned.
PyObject* describe(PyObject* self) {
  return guarded([&]() -> nb::object {
    nb::object text = nb::str(to_string(to_tensor(self)).c_str());
    if (!has_override(self)) return text;
    const nb::object name = nb::handle(self).type().attr("__name__");
    const std::string indent = '\n' + std::string(nb::len(name), ' ');
    return text.attr("replace")("tensor", name, 1).attr("replace")("\n      ", indent.c_str());
  });
}

Tensor plus(A a, A b) { return a + b; }
Tensor minus(A a, A b) { return a - b; }
Tensor over(A a, A b) { return a / b; }
PyObject* power(PyObject* base, PyObject* exponent) { return PyNumber_Power(base, exponent, Py_None); }
Tensor same(const Tensor& x) { return x; }

}  // namespace

std::vector<PyType_Slot> operator_slots() {
  return {
      slot(Py_nb_add, binary<plus, "add", "add">),
      slot(Py_nb_inplace_add, in_place<plus, PyNumber_Add, "add_">),
      slot(Py_nb_subtract, binary<minus, "sub", "__rsub__">),
      slot(Py_nb_inplace_subtract, in_place<minus, PyNumber_Subtract, "sub_">),
      slot(Py_nb_multiply, binary<mul, "mul", "mul">),
      slot(Py_nb_inplace_multiply, in_place<mul, PyNumber_Multiply, "mul_">),
      slot(Py_nb_true_divide, binary<over, "div", "__rtruediv__">),
      slot(Py_nb_inplace_true_divide, in_place<over, PyNumber_TrueDivide, "div_">),
      slot(Py_nb_floor_divide, binary<floor_divide, "__floordiv__", "__rfloordiv__">),
      slot(Py_nb_inplace_floor_divide, in_place<floor_divide, PyNumber_FloorDivide, "floor_divide_">),
      slot(Py_nb_remainder, binary<remainder, "remainder", "__rmod__">),
      slot(Py_nb_inplace_remainder, in_place<remainder, PyNumber_Remainder, "remainder_">),
      slot(Py_nb_power, without_modulus<binary<pow, "pow", "__rpow__">>),
      slot(Py_nb_inplace_power, without_modulus<in_place<pow, power, "pow_">>),
      slot(Py_nb_and, binary<bitwise_and, "__and__", "__rand__">),
      slot(Py_nb_inplace_and, in_place<bitwise_and, PyNumber_And, "__iand__">),
      slot(Py_nb_or, binary<bitwise_or, "__or__", "__ror__">),
      slot(Py_nb_inplace_or, in_place<bitwise_or, PyNumber_Or, "__ior__">),
      slot(Py_nb_xor, binary<bitwise_xor, "__xor__", "__rxor__">),
      slot(Py_nb_inplace_xor, in_place<bitwise_xor, PyNumber_Xor, "__ixor__">),
      slot(Py_nb_matrix_multiply, binary<matrix_product, "matmul", "__rmatmul__">),
      slot(Py_nb_negative, unary<neg, "neg">),
      slot(Py_nb_positive, unary<same, "__pos__">),
      slot(Py_nb_absolute, unary<abs, "abs">),
      slot(Py_nb_invert, unary<bitwise_not, "__invert__">),
      slot(Py_nb_bool, truth),
      slot(Py_nb_int, to_number<PyNumber_Long>),
      slot(Py_nb_float, to_number<PyNumber_Float>),
      slot(Py_nb_index, to_index),
      slot(Py_tp_richcompare, compare),
      slot(Py_tp_hash, PyBaseObject_Type.tp_hash),
      slot(Py_tp_iter, iterate),
      slot(Py_tp_repr, describe),
      slot(Py_mp_length, length),
      slot(Py_sq_length, length),
      slot(Py_mp_subscript, subscript),
      slot(
          Py_sq_item,
          +[](PyObject* self, Py_ssize_t index) {
            return guarded([&] { return owned(subscript(self, nb::int_(index).ptr())); });
          }),
      slot(Py_mp_ass_subscript, assign_subscript),
  };
}

}  // namespace treadle::python
