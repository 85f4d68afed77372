// The interceptor that converts an op's operands, as the traits of its row say.

#include "ops/autocast.hpp"

#include "ops/support.hpp"

namespace treadle {
namespace {

using table::Boxed;

thread_local constinit std::array<std::optional<DType>, kDeviceTypeCount> dtypes{};

/// The factors and the addend. What follows them, such as a mask, keeps its range.
constexpr std::size_t kLoweredArguments = 3;

Tensor converted(const Tensor& x, DType dtype) {
  // Whichever op asks for it, the conversion keeps the order in memory, as `to` does.
  struct Renamed {
    ~Renamed() { current_op() = name; }
    const char* name;
  };
  const Renamed outer{std::exchange(current_op(), current_op() ? "to" : nullptr)};
  return x.to(dtype);
}

bool have_one_dtype(const Boxed& a, const Boxed& b) {
  return std::get<Tensor>(a).dtype() == std::get<Tensor>(b).dtype();
}

class Autocaster final : public door::Interceptor {
 public:
  constexpr Autocaster() : Interceptor(kLowPrecision | kLowOnAccelerators | kFullPrecision | kFullOnAccelerators) {}

  Boxed intercept(const table::Op& op, std::span<Boxed> arguments) override {
    // On the CPU, such an op is lowered only to make its operands agree.
    const bool is_mixed = (op.traits & kLowOnAccelerators) != 0 && !have_one_dtype(arguments[0], arguments[1]);
    const unsigned on_cpu = op.traits & (kLowPrecision | kFullPrecision | (is_mixed ? kLowOnAccelerators : 0U));
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      auto* x = std::get_if<Tensor>(&arguments[i]);
      if (!x || !x->defined() || !autocast_dtype(x->device().type)) continue;
      const unsigned traits = x->device().is_cpu() ? on_cpu : op.traits;
      if ((traits & (kLowPrecision | kLowOnAccelerators)) != 0 && i < kLoweredArguments) *x = autocast_lower(*x);
      if ((traits & (kFullPrecision | kFullOnAccelerators)) != 0 && is_half(x->dtype()))
        *x = converted(*x, DType::Float32);
    }
    return door::call(op, arguments);
  }
};

constinit Autocaster autocaster;

}  // namespace

Tensor autocast_lower(const Tensor& x) {
  const std::optional<DType> lower = autocast_dtype(x.device().type);
  return lower && is_floating(x.dtype()) && x.dtype() != DType::Float64 ? converted(x, *lower) : x;
}

std::optional<DType> autocast_dtype(DeviceType type) { return dtypes[static_cast<int>(type)]; }

void set_autocast_dtype(DeviceType type, std::optional<DType> dtype) {
  if (dtype && !is_floating(*dtype)) fail("autocast: {} is not a floating dtype", *dtype);
  if (std::exchange(dtypes[static_cast<int>(type)], dtype).has_value() == dtype.has_value()) return;
  const bool is_on = std::ranges::any_of(dtypes, [](const auto& each) { return each.has_value(); });
  door::install(door::Stage::Autocast, is_on ? &autocaster : nullptr);
}

}  // namespace treadle
