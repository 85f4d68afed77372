#pragma once

#include <bit>
#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/runtime/modules.hpp"
#include "ir/graph.hpp"

namespace treadle::cuda {

using ir::Word;

/// An address, a scalar or a size that a command is given: the sum of a constant, the address of a slot, and a multiple
/// of a run-time argument.
struct Binding {
  Word constant = 0;
  std::int32_t slot = ir::kNone;
  std::int32_t argument = ir::kNone;
  Word scale = 1;

  static Binding to(const std::byte* address) { return {std::bit_cast<Word>(address)}; }
  bool is_constant() const { return slot == ir::kNone && argument == ir::kNone; }
  Binding operator+(Word bytes) const { return {constant + bytes, slot, argument, scale}; }

  Word resolve(std::byte* const* addresses, const Word* arguments) const {
    return constant + (slot == ir::kNone ? 0 : std::bit_cast<Word>(addresses[slot])) +
           (argument == ir::kNone ? 0 : arguments[argument] * scale);
  }
};

template <class T = void>
T* as_pointer(Word word) {
  return std::bit_cast<T*>(word);
}

/// The parts of a generated kernel's source.
struct KernelCode {
  struct Parameter {
    std::string type;
    std::string name;
    bool operator==(const Parameter&) const = default;
  };

  std::string name;
  std::string definitions;
  std::vector<Parameter> parameters;
  /// Declares `block`, which the body uses in place of `blockIdx.x`.
  std::string prologue = "  const u32 block = blockIdx.x;\n";
  std::string body;
  int most_threads = 0;

  KernelSource source() const;
  bool operator==(const KernelCode&) const = default;
};

/// The part of a launch that is one step of the plan.
struct Share {
  std::size_t step = 0;
  std::int64_t blocks = 0;
};

/// One launch of a generated kernel, or one call of a library.
struct Command {
  /// Puts a library's work on a stream. It is given the value of each binding.
  using Call = std::function<void(const Word* words, CUstream stream)>;

  Command() = default;
  Command(std::vector<Binding> operands, Call work, bool can_capture = true)
      : bindings(std::move(operands)), words(bindings.size()), call(std::move(work)), capturable(can_capture) {}

  bool is_kernel() const { return !call; }
  /// Sets `words` for one run.
  void bind(std::byte* const* addresses, const Word* arguments);
  /// The launch of a kernel with its present `words`. It points into `parameters`.
  CUDA_KERNEL_NODE_PARAMS launch_parameters(std::vector<void*>& parameters);
  /// Puts the work on a stream that is being captured, or on `kStream`, where it counts as a launch.
  void issue(CUstream stream);

  std::vector<Binding> bindings;
  /// The value of each binding, and then any padding.
  std::vector<Word> words;
  /// The step of the plan that this is, or is part of.
  std::size_t step = 0;
  /// Empty unless several steps were merged into this launch. `step` is then the first of them.
  std::vector<Share> shares;

  Call call;
  /// Whether a CUDA graph can hold it: it neither waits for the device nor uses host memory.
  bool capturable = true;

  KernelCode code;
  std::shared_ptr<const Module> module;
  /// For each of the kernel's parameters, the first of its words.
  std::vector<std::uint32_t> parameter_starts;
  std::int64_t blocks = 1;
  unsigned threads = 1;
};

}  // namespace treadle::cuda
