#pragma once

namespace treadle {

namespace engine {
struct ThreadState;
}

/// Surrounds every public op. The outermost one on a thread gives errors their name, and when it ends, with the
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

/// Surrounds a call that is made of many ops: a module's, a program's, a backward pass. No large op runs at its own end
/// meanwhile. When the outermost one ends, its work runs if that is large in all.
class CompoundCall {
 public:
  CompoundCall();
  CompoundCall(const CompoundCall&) = delete;
  CompoundCall& operator=(const CompoundCall&) = delete;
  ~CompoundCall() noexcept(false);

 private:
  /// Null unless this call is the outermost.
  engine::ThreadState* thread_;
};

/// For a user's code that an op calls: its ops are outermost ones again.
class OutsideOp {
 public:
  OutsideOp();
  OutsideOp(const OutsideOp&) = delete;
  OutsideOp& operator=(const OutsideOp&) = delete;
  ~OutsideOp();

 private:
  engine::ThreadState& thread_;
  const char* name_;
  bool had_written_;
};

/// Runs this thread's pending work, without waiting for a device.
void flush();

}  // namespace treadle
