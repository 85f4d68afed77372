#include <algorithm>
#include <unordered_set>

#include "program/file.hpp"

// In format 1 every new result was row-major, and the parts and conjugates of complex numbers were copies. A write to
// the copy that `real` or `imag` gave went on to the complex tensor.

namespace treadle::program {
namespace {

using Nested = std::shared_ptr<const Block>;

bool is_empty_list(const Argument& argument) {
  const auto* items = std::get_if<List>(&argument);
  const auto* dims = std::get_if<Dims>(std::get_if<table::Boxed>(&argument));
  return (items && items->empty()) || (dims && dims->empty());
}

class Migration {
 public:
  explicit Migration(Code& code) : code_(code) {}

  /// From last to first, so that the writes to a value are known when its call is reached.
  void migrate(Block& block) {
    std::vector<Call> calls;
    for (auto call = block.calls.rbegin(); call != block.calls.rend(); ++call) {
      for (Argument& argument : call->arguments) migrate_nested(argument);
      const bool is_written = note_writes(*call);
      const std::vector<Call> replacement = rewritten(std::move(*call), is_written);
      calls.insert(calls.end(), replacement.rbegin(), replacement.rend());
    }
    for (Call& call : calls) call.row_major = true;
    block.calls.assign(calls.rbegin(), calls.rend());
  }

 private:
  void migrate_nested(Argument& argument) {
    auto* nested = std::get_if<Nested>(&argument);
    if (!nested) return;
    Block block = **nested;
    migrate(block);
    *nested = std::make_shared<const Block>(std::move(block));
  }

  /// Whether the call writes to its first argument, or gives what may be a view of it that a later call writes to.
  bool note_writes(const Call& call) {
    const auto* first = call.arguments.empty() ? nullptr : std::get_if<Reference>(call.arguments.data());
    const auto is_written = [&](Reference result) { return written_.contains(result.id); };
    const bool writes = call.in_place || call.op->name.ends_with('_') || std::ranges::any_of(call.results, is_written);
    if (first && writes) written_.insert(first->id);
    return writes;
  }

  /// A call like `model`, in its modes and with its results.
  static Call replacing(const Call& model, std::string_view name, List arguments) {
    Call made = make_call(name, std::move(arguments));
    Call call = model;
    call.op = made.op;
    call.arguments = std::move(made.arguments);
    return call;
  }

  std::vector<Call> rewritten(Call call, bool is_written) {
    const std::string& name = call.op->name;
    call.no_grad |= name == "unique";  // which had no derivative
    if (call.results.size() != 1) return {call};
    if ((name == "all" || name == "any") && is_empty_list(call.arguments[1])) call.arguments[1] = table::Boxed();
    // Autocast lowered these on the CPU too.
    if ((name == "mv" || name == "dot") && call.autocast) return {replacing(call, "matmul", call.arguments)};
    // It took only the dtype that the tensor had, and kept the history.
    if (name == "view" && call.op->parameters[1].type == table::Type::DType)
      return {replacing(call, "view_as", {call.arguments[0], call.arguments[0]})};
    if (name == "view_as_complex") {
      Call copy = replacing(call, "clone", {call.arguments[0]});
      call.arguments[0] = copy.results[0] = code_.add_value();
      return {copy, call};
    }
    if (name == "conj" || name == "view_as_real" || ((name == "real" || name == "imag") && !is_written)) {
      const Reference view = code_.add_value();
      const Call copy = replacing(call, name == "conj" ? "resolve_conj" : "clone", {view});
      call.results[0] = view;
      return {call, copy};
    }
    return {call};
  }

  Code& code_;
  std::unordered_set<std::int32_t> written_;
};

}  // namespace

void migrate_from_format_1(Code& code) { Migration(code).migrate(code.body); }

}  // namespace treadle::program
