#pragma once

namespace treadle {

namespace engine {
struct ThreadState;
}

/// The first line of every public op. The outermost one on a thread gives errors their name, and when it ends, with the
/// op's temporaries gone, the engine decides whether pending work runs now.
class OpCall {
 public:
  explicit OpCall(const char* name);
  OpCall(const OpCall&) = delete;
  OpCall& operator=(const OpCall&) = delete;
  /// Throws what that work throws. Clang then leaks the op's result: it does not destroy a returned object when a
  /// local's destructor throws, as the standard requires (CWG 2176).
  ~OpCall() noexcept(false);

 private:
  /// Null unless this call is the outermost.
  engine::ThreadState* thread_;
};

/// Runs this thread's pending work, without waiting for a device.
void flush();

}  // namespace treadle
