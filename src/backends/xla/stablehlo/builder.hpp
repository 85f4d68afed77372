#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/dtype.hpp"
#include "treadle/shape.hpp"

// Writes StableHLO, in MLIR's generic syntax, which is the same in every version.

namespace treadle::xla::hlo {

class Builder;

struct Type {
  DType dtype = DType::Float32;
  Shape shape;
};

/// An array in a program that is being written.
struct Array {
  Builder* builder = nullptr;
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;

  Type type() const { return {dtype, shape}; }
  int64_t rank() const { return std::ssize(shape); }
  int64_t count() const { return numel(shape); }
};
using Arrays = std::vector<Array>;
using Function = std::function<Arrays(const Arrays&)>;

/// A function inside an op. Only those of a loop may use arrays from outside.
struct Region {
  std::vector<Type> parameters;
  Function body;
};

class Builder {
 public:
  Array parameter(const Type& type);

  /// `name` is in the dialect `stablehlo`.
  Arrays op(std::string_view name, const Arrays& operands, const std::vector<Type>& results,
            std::string_view attributes = {}, const std::vector<Region>& regions = {});

  /// The whole text. `donated_to[i]` is the result that takes over the memory of parameter `i`, if it is not negative.
  std::string finish(const Arrays& parameters, const std::vector<int>& donated_to, const Arrays& results) const;

 private:
  std::string text_of(const Region& region);

  std::string text_;
  int names_ = 0;
};

/// An op with one result, on the builder of its operands.
Array op(std::string_view name, const Arrays& operands, const Type& result, std::string_view attributes = {},
         const std::vector<Region>& regions = {});
/// An elementwise op whose result has the type of its last operand.
Array map(std::string_view name, const Arrays& operands);

/// "array<i64: 1, 2>"
std::string list(const Shape& numbers);
/// [0, 1, ..., count - 1]
Shape first_dims(int64_t count);

/// `value` must be exact in `dtype` if that is an integer's. Only a float32 or float64 may be infinite.
Array constant(Builder& builder, double value, DType dtype, const Shape& shape = {});
inline Array like(const Array& x, double value) { return constant(*x.builder, value, x.dtype, x.shape); }
/// The scalars that change no maximum and no minimum.
Array lowest(Builder& builder, DType dtype);
Array highest(Builder& builder, DType dtype);
Array iota(Builder& builder, DType dtype, const Shape& shape, int64_t dim);
/// The narrowest dtype that holds every position in an array of `count` elements, and `count` itself.
DType index_dtype(int64_t count);

Array convert(const Array& x, DType dtype);
Array bitcast(const Array& x, DType dtype);
Array reshape(const Array& x, const Shape& shape);
inline Array flatten(const Array& x) { return reshape(x, {x.count()}); }
/// Dimension `i` of `x` becomes dimension `dims[i]`.
Array broadcast(const Array& x, const Shape& shape, const Shape& dims = {});
Array transpose(const Array& x, const Shape& order);
Array reverse(const Array& x, const Shape& dims);
/// A negative amount crops. `gaps` go between the elements.
Array pad(const Array& x, const Array& filler, const Shape& before, const Shape& after, const Shape& gaps);
Array slice(const Array& x, const Shape& starts, const Shape& shape, const Shape& steps);
Array narrow(const Array& x, int64_t dim, int64_t start, int64_t length);
/// These two take the `start` at run time.
Array narrow(const Array& x, int64_t dim, const Array& start, int64_t length);
Array replace(const Array& x, int64_t dim, const Array& start, const Array& part);

/// `direction` is "EQ", "NE", "LT", "LE", "GT" or "GE".
Array compare(const Array& a, std::string_view direction, const Array& b);
inline Array is_nan(const Array& x) { return compare(x, "NE", x); }
inline Array select(const Array& condition, const Array& a, const Array& b) { return map("select", {condition, a, b}); }

inline Array operator+(const Array& a, const Array& b) { return map("add", {a, b}); }
inline Array operator-(const Array& a, const Array& b) { return map("subtract", {a, b}); }
inline Array operator*(const Array& a, const Array& b) { return map("multiply", {a, b}); }
inline Array operator/(const Array& a, const Array& b) { return map("divide", {a, b}); }
inline Array operator&(const Array& a, const Array& b) { return map("and", {a, b}); }
inline Array operator|(const Array& a, const Array& b) { return map("or", {a, b}); }
inline Array operator^(const Array& a, const Array& b) { return map("xor", {a, b}); }
inline Array operator~(const Array& x) { return map("not", {x}); }
inline Array operator<<(const Array& x, int bits) { return map("shift_left", {x, like(x, bits)}); }
/// Shifts zeros in.
inline Array operator>>(const Array& x, int bits) { return map("shift_right_logical", {x, like(x, bits)}); }

/// The elementwise op `name`, as a function of two scalars.
Region combiner(std::string_view name, DType dtype);
/// Combines the dimensions [first, last) away.
Array reduce(const Array& x, std::string_view combine, const Array& initial, int64_t first, int64_t last);

/// Replaces `state` by `body(turn, state)`, `count` times, in one `while`.
Arrays repeat(const Array& count, const Arrays& state,
              const std::function<Arrays(const Array& turn, const Arrays& state)>& body);

}  // namespace treadle::xla::hlo
