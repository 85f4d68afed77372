#include "core/float8.hpp"

#include <algorithm>
#include <cmath>

namespace treadle {
namespace {

constexpr int kSignBit = 0x80;

struct Encoding {
  int fraction_bits;
  int bias;
  /// The codes of the largest finite number, of what is larger still, and of NaN.
  int highest;
  int overflow;
  int nan;
};

/// The magnitude that `code` would stand for, if no code were set aside.
double magnitude(const Encoding& encoding, int code) {
  const int one = 1 << encoding.fraction_bits;
  const int exponent = code / one;
  if (encoding.fraction_bits == 0) return std::ldexp(1, code - encoding.bias);
  return std::ldexp(code % one + (exponent > 0 ? one : 0),
                    std::max(exponent, 1) - encoding.bias - encoding.fraction_bits);
}

Float8Format tabulate(const Encoding& encoding) {
  const bool has_sign = encoding.fraction_bits > 0;
  Float8Format format;
  format.highest = static_cast<float>(magnitude(encoding, encoding.highest));
  format.epsilon = std::ldexp(1.0F, -encoding.fraction_bits);
  format.numbers.fill(NAN);
  for (int code = 0; code <= encoding.highest; ++code) {
    format.numbers[code] = static_cast<float>(magnitude(encoding, code));
    format.codes.push_back(code);
    // A tie goes to the even code, or where there is no fraction, up.
    const auto middle = static_cast<float>((magnitude(encoding, code) + magnitude(encoding, code + 1)) / 2);
    format.bounds.push_back(has_sign && code % 2 == 0 ? std::nextafter(middle, INFINITY) : middle);
  }
  if (!has_sign) format.bounds[0] = std::nextafter(format.numbers[0], INFINITY);
  if (encoding.overflow > encoding.highest && encoding.overflow != encoding.nan)
    format.numbers[encoding.overflow] = INFINITY;
  format.bounds.push_back(NAN);
  format.codes.push_back(encoding.overflow);
  format.codes.push_back(encoding.nan);

  for (const std::uint8_t code : std::vector(format.codes)) {
    // Where NaN has the code of -0, there is only one zero.
    const bool is_negated = has_sign && code != kSignBit && (code | kSignBit) != encoding.nan;
    format.codes.push_back(is_negated ? code | kSignBit : code);
    if (is_negated) format.numbers[code | kSignBit] = -format.numbers[code];
  }
  return format;
}

}  // namespace

const Float8Format& Float8Format::of(DType dtype) {
  static const auto* const formats =
      new std::array{tabulate({.fraction_bits = 3, .bias = 7, .highest = 0x7e, .overflow = 0x7e, .nan = 0x7f}),
                     tabulate({.fraction_bits = 2, .bias = 15, .highest = 0x7b, .overflow = 0x7c, .nan = 0x7f}),
                     tabulate({.fraction_bits = 3, .bias = 8, .highest = 0x7f, .overflow = 0x80, .nan = 0x80}),
                     tabulate({.fraction_bits = 2, .bias = 16, .highest = 0x7f, .overflow = 0x80, .nan = 0x80}),
                     tabulate({.fraction_bits = 0, .bias = 127, .highest = 0xfe, .overflow = 0xff, .nan = 0xff})};
  return (*formats)[static_cast<int>(dtype) - static_cast<int>(DType::Float8E4M3FN)];
}

std::uint8_t Float8Format::encode(float number) const {
  if (std::isnan(number)) return codes[bounds.size()];
  const auto reached = std::upper_bound(bounds.begin(), bounds.end() - 1, std::abs(number)) - bounds.begin();
  return codes[reached + (std::signbit(number) ? codes.size() / 2 : 0)];
}

}  // namespace treadle
