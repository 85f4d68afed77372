#include "ir/fault.hpp"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "core/fail.hpp"

namespace treadle::ir {
namespace {

/// Messages hold sizes, so there can be any number of them. Old ones are forgotten.
constexpr std::size_t kFaultsKept = 4096;

using Fault = std::pair<ErrorKind, std::string>;

struct Registry {
  std::mutex mutex;
  std::map<Fault, std::int64_t> ids;
  std::deque<Fault> recent;
  std::int64_t first_id = 1;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::atomic<std::int64_t> raised{0};

Error error_for(std::int64_t id, std::string_view value) {
  Registry& faults = registry();
  const std::lock_guard guard(faults.mutex);
  const std::int64_t index = id - faults.first_id;
  if (index < 0 || index >= std::ssize(faults.recent))
    return {ErrorKind::Runtime, fmt::format("an earlier op met the invalid value {}", value)};
  const auto& [kind, message] = faults.recent[index];
  return {kind, fmt::format(fmt::runtime(message), value)};
}

}  // namespace

std::int64_t register_fault(ErrorKind kind, std::string_view message) {
  Fault fault{kind, current_op() ? fmt::format("{}: {}", current_op(), message) : std::string(message)};
  Registry& faults = registry();
  const std::lock_guard guard(faults.mutex);
  const auto [entry, is_new] = faults.ids.try_emplace(fault, faults.first_id + std::ssize(faults.recent));
  if (is_new) faults.recent.push_back(std::move(fault));
  if (faults.recent.size() > kFaultsKept) {
    faults.ids.erase(faults.recent.front());
    faults.recent.pop_front();
    ++faults.first_id;
  }
  return entry->second;
}

void raise_fault(std::int64_t id, std::int64_t value) {
  ++raised;
  throw error_for(id, std::to_string(value));
}

std::int64_t faults_raised() { return raised; }

Error describe_fault(std::int64_t id) { return error_for(id, "..."); }

}  // namespace treadle::ir
