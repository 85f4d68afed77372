#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "program/code.hpp"
#include "tensor/tracing.hpp"
#include "treadle/jit.hpp"

namespace treadle::program {

/// A number as it is now, and the value of the code that works it out at each run. In any other trace it is a constant.
struct TracedNumber {
  Scalar value;
  Reference reference{};
  std::uint64_t trace = 0;
};

/// Says that an argument, or one item of it, is a traced number.
struct NumberArgument {
  std::size_t argument = 0;
  std::optional<std::size_t> item;
  TracedNumber number;
};

/// How a trace speaks to the user of a front end.
struct Reporter {
  /// The line that is running, such as "model.py:12"; empty if it is not known.
  std::function<std::string()> locate;
  std::function<void(const std::string&)> warn;
};

/// Turns what one thread does into code. It knows tensors by address, and so holds each one for as long as others do.
class Recorder final : public Tracer {
 public:
  explicit Recorder(Reporter reporter);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override;

  /// Only while `is_tracing()`.
  static Recorder& current() { return static_cast<Recorder&>(*current_tracer()); }

  /// Returns the tensor for the function to use.
  Tensor add_input(std::string name, const Tensor& example);
  /// Makes `tensor` a weight, whether it is used or not. Any other tensor from outside is named when it is first used.
  void add_weight(const std::string& name, const Tensor& tensor, Weight::Role role);
  void add_output(std::string name, const Tensor& output);
  /// Whether a call or an output has needed `tensor`.
  bool uses(const Tensor& tensor) const;
  /// The program belongs on this device.
  Device device() const;
  Code finish() &&;

  /// Calls `op` with tracing off, and adds the call.
  table::Boxed record(const table::Op& op, std::vector<table::Boxed> arguments,
                      std::span<const NumberArgument> numbers = {});
  /// Runs `program`, and adds its calls.
  Tensors splice(const jit::Program& program, const Tensors& inputs);

  /// Says which arguments of the next call are traced numbers, which only a front end can know.
  void expect(std::vector<NumberArgument> numbers) { expected_numbers_ = std::move(numbers); }
  table::Boxed intercept(const table::Op& op, std::span<table::Boxed> arguments) override;
  Tensor literal(Tensor made) override;

  // Numbers: trace_numbers.cpp.

  TracedNumber size(const Tensor& tensor, int64_t dim);
  TracedNumber numel(const Tensor& tensor);
  TracedNumber item(const Tensor& tensor);
  /// Applies the row `name` of arithmetic. `pattern` shows it to people: "({} + {})".
  TracedNumber compute(std::string_view name, std::span<const TracedNumber> operands, std::string_view pattern);
  bool is_traced(const TracedNumber& number) const { return number.trace == serial_; }
  /// Whether it comes of a tensor's elements, and not only of sizes.
  bool is_read(const TracedNumber& number) const;
  /// Makes the program refuse to go on unless `relation` holds, as it does now.
  void guard(const TracedNumber& a, std::string_view relation, const TracedNumber& b);
  /// The function goes on with `number` as a constant.
  void pin(const TracedNumber& number) { guard(number, "==", {number.value}); }
  /// For `if tensor:`. The program refuses to go on where the other branch would be taken.
  bool truth(const Tensor& tensor);
  void rank_read(const Tensor& tensor) override;
  void sizes_read(const Tensor& tensor, std::optional<int64_t> dim) override;
  void elements_read(const Tensor& tensor) override;

 private:
  struct Value {
    /// For messages.
    std::string text;
    /// The serial number of the block that defines it.
    std::uint64_t block = 0;
    /// It is no weight.
    bool is_computed = true;
    /// It comes of `squeeze`, so other sizes may give it another rank.
    bool has_free_rank = false;
    bool is_used = false;
    /// It is a number that comes of a tensor's elements.
    bool is_read = false;
    /// Of a tensor, the dimensions that a guard has fixed.
    std::vector<bool> pinned{};
  };

  struct Seen {
    Tensor tensor;
    Reference reference;
  };

  struct OpenBlock {
    std::uint64_t serial = 0;
    Block block{};
  };

  Reference add_value(Reference::Kind kind, std::string text);
  /// Makes `tensor` stand for `reference`. If it stands for another value already, it is replaced by a view.
  void bind(Tensor& tensor, Reference reference);
  /// Lets go of the tensors that the function has let go of, so that a trace needs no more memory than a run.
  void forget_dead_tensors();
  Reference reference_of(const Tensor& tensor);
  Reference visible(Reference reference) const;
  Reference new_weight(const std::string& name, const Tensor& tensor, Weight::Role role);
  std::string free_name(const std::string& wanted);

  Argument argument_of(const table::Boxed& boxed);
  Argument argument_of(const TracedNumber& number) const;
  /// With the scope and the modes that are in force on `device`.
  Call begin_call(const table::Op& op, std::optional<Device> device = {}) const;
  Call describe(const table::Op& op, std::span<const table::Boxed> arguments, std::span<const NumberArgument> numbers);
  void append(Call call, const std::vector<table::Boxed>& arguments, table::Boxed& result);
  table::Boxed record_move(const table::Op& op, const std::vector<table::Boxed>& arguments);
  std::vector<Call>& calls() { return open_.back().block.calls; }

  // Functions as arguments: trace_blocks.cpp.

  table::Boxed record_with_body(Call call, std::vector<table::Boxed> arguments);
  Tensors record_block(const Function& function, Tensors inputs, Block& block);
  std::optional<Block> record_backward(const Function& backward, const Tensors& outputs, const Tensors& saved);

  TracedNumber add_number(std::string_view name, List arguments, const Scalar& value, std::string text);
  TracedNumber measure(std::string_view name, const Tensor& tensor, std::optional<int64_t> dim, const Scalar& value);
  std::string text_of(const TracedNumber& number) const;
  void report_read(std::string_view consequence) const;
  void guard_elements(const Tensor& tensor);
  /// An array that shares a tensor's memory shows later writes without asking, so each of those is a read too.
  void guard_shared_elements();
  void branch_on(const TracedNumber& condition);

  Reporter reporter_;
  std::uint64_t serial_;
  bool began_with_grad_;
  /// A custom derivative is being tried out, and may fail.
  bool is_probing_ = false;
  std::vector<NumberArgument> expected_numbers_;
  Code code_;
  std::vector<Value> values_;
  std::unordered_map<const void*, Seen> seen_;
  /// The keys of those that `bind` added, and how many calls were added since the dead ones were last looked for.
  std::vector<const void*> bound_;
  std::size_t calls_since_sweep_ = 0;
  std::vector<OpenBlock> open_;
  /// The tensors that were read and may still be shared, with the versions that their last guards are for.
  std::vector<std::pair<Tensor, std::uint32_t>> shared_;
  std::unordered_set<std::string> weight_names_;
  /// The weights that `add_weight` may still name, by the id of their value.
  std::unordered_map<std::int32_t, std::size_t> unnamed_;
  /// The first device other than the CPU that a tensor was on.
  Device accelerator_ = kCpu;
  std::uint64_t block_count_ = 0;
};

/// Drops the numbers that nothing uses, and turns `x.update_(op)` into one call in place.
void simplify(Code& code);

}  // namespace treadle::program
