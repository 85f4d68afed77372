#include <algorithm>

#include "backends/cpu/fused/tile_ops.hpp"
#include "core/base.hpp"

namespace treadle::cpu {
namespace {

using ir::kNone;
using Op = TileOp;

constexpr std::size_t kCacheLine = 64;

}  // namespace

std::size_t assign_registers(std::vector<TileOp>& ops, int64_t element_capacity, int64_t fold_capacity) {
  const int count = static_cast<int>(ops.size());
  std::vector<int> last_use(count);
  for (int i = 0; i < count; ++i) {
    last_use[i] = i;
    for (const int source : ops[i].sources) {
      if (source != kNone) last_use[source] = i;
    }
  }
  const auto bytes_of = [&](const Op& op) {
    const int64_t capacity = op.uniform ? 1 : (op.per_fold ? fold_capacity : element_capacity);
    return round_up(static_cast<std::size_t>(capacity) * op.itemsize, kCacheLine);
  };
  std::size_t end = round_up((count + 1) * sizeof(void*), kCacheLine);
  std::vector<const Op*> idle;
  const auto retire = [&](int op, int now) {
    // A chain reads a uniform value again for each block, and the next tile a repeated one, so those are never reused.
    const bool lasts = ops[op].uniform || ops[op].code == Op::Code::Repeat;
    if (last_use[op] != now || ops[op].home != Op::Home::Register || lasts) return;
    idle.push_back(&ops[op]);
    last_use[op] = kNone;
  };
  for (int i = 0; i < count; ++i) {
    Op& op = ops[i];
    for (const int source : op.sources) {
      if (source == kNone || !op.map) continue;
      // An elementwise result may overwrite an operand that it outlives.
      if (ops[source].itemsize == op.itemsize) retire(source, i);
    }
    if (op.home == Op::Home::Register) {
      const auto fit = std::find_if(idle.rbegin(), idle.rend(), [&](const Op* old) {
        return op.code != Op::Code::Repeat && bytes_of(*old) == bytes_of(op);
      });
      op.place = fit != idle.rend() ? (*fit)->place : static_cast<int>(std::exchange(end, end + bytes_of(op)));
      if (fit != idle.rend()) idle.erase(std::next(fit).base());
    }
    for (int& source : op.sources) {
      if (source == kNone)
        source = count;
      else
        retire(source, i);
    }
  }
  return end;
}

}  // namespace treadle::cpu
