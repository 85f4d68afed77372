#pragma once

#include <optional>

#include "treadle/device.hpp"
#include "treadle/dtype.hpp"

// Per-thread switches that change what ops do.

namespace treadle {

/// Whether ops record their derivatives; true at the start.
bool is_grad_enabled();
void set_grad_enabled(bool enabled);

/// Turns the recording of derivatives on or off for a scope.
class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(is_grad_enabled()) { set_grad_enabled(enabled); }
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

/// Python's `with no_grad():`.
struct NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

/// The dtype in which matrix products and convolutions run on devices of this type; none if autocast is off.
std::optional<DType> autocast_dtype(DeviceType type);
void set_autocast_dtype(DeviceType type, std::optional<DType> dtype);

/// Turns autocast on, or with `std::nullopt` off, for a scope.
class Autocast {
 public:
  Autocast(DeviceType type, std::optional<DType> dtype) : type_(type), previous_(autocast_dtype(type)) {
    set_autocast_dtype(type, dtype);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { set_autocast_dtype(type_, previous_); }

 private:
  DeviceType type_;
  std::optional<DType> previous_;
};

}  // namespace treadle
