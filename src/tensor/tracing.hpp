#pragma once

#include <string>
#include <string_view>

#include "door/door.hpp"

// How a trace sees what a thread does. Calls of ops reach it through the door, and the rest through what is here.
// Anything else that touches elements fails the trace.

namespace treadle {

class Tracer : public door::Interceptor {
 public:
  virtual ~Tracer() = default;

  /// The function goes on with one size of `tensor`, or all of them, as plain numbers.
  virtual void sizes_read(const Tensor& tensor, std::optional<int64_t> dim) = 0;
  virtual void rank_read(const Tensor& tensor) = 0;
  /// The function goes on with the elements of `tensor` as plain numbers.
  virtual void elements_read(const Tensor& tensor) = 0;
  /// `made` comes from data of the function's own, and is the same on every run. Returns it.
  virtual Tensor literal(Tensor made) = 0;

  /// The path of the module that is running.
  std::string scope;
};

/// This thread's; null outside a trace, and inside an op.
inline Tracer* current_tracer() { return static_cast<Tracer*>(door::active(door::Stage::Tracing)); }

inline bool is_tracing() { return door::has_interceptors() && current_tracer(); }

/// Gives this thread another tracer, or none, for a scope.
class TracerScope {
 public:
  explicit TracerScope(Tracer* tracer);
  TracerScope(const TracerScope&) = delete;
  TracerScope& operator=(const TracerScope&) = delete;
  ~TracerScope();

  Tracer* outer() const { return outer_; }

 private:
  Tracer* outer_;
  door::Scope scope_;
};

struct Untraced : TracerScope {
  Untraced() : TracerScope(nullptr) {}
};

/// Calls `make`, which copies the caller's own data to a tensor.
template <class Make>
Tensor traced_literal(const Make& make) {
  const Untraced untraced;
  return untraced.outer()->literal(make());
}

/// Calls `read`, which gives the elements of `tensor` to the caller.
template <class Read>
auto traced_read(const Tensor& tensor, const Read& read) {
  current_tracer()->elements_read(tensor);
  const Untraced untraced;
  return read();
}

[[noreturn, gnu::cold]] void fail_trace(std::string_view what);

/// Guards what a trace cannot record, and would otherwise keep as a stale constant.
inline void forbid_while_tracing(std::string_view what = "this operation") {
  if (is_tracing()) fail_trace(what);
}

}  // namespace treadle
