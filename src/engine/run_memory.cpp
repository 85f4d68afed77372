#include "engine/run_memory.hpp"

namespace treadle::engine {

using compiler::Slot;

RunMemory::RunMemory(AddressedBackend& backend, const compiler::MemoryPlan& plan, std::span<Ref<Buffer>* const> buffers,
                     std::byte* arena, std::span<std::byte*> addresses)
    : plan_(plan), buffers_(buffers) {
  for (std::size_t index = 0; index < plan.slots.size(); ++index) {
    const Slot& slot = plan.slots[index];
    switch (slot.kind) {
      case Slot::Kind::Input: addresses[index] = (*buffers[slot.first])->data(); break;
      case Slot::Kind::Arena: addresses[index] = arena + slot.offset; break;
      case Slot::Kind::Output:
        outputs_.push_back(backend.allocate(slot.bytes));
        addresses[index] = outputs_.back()->data();
    }
  }
}

void RunMemory::commit() {
  Ref<Buffer>* output = outputs_.begin();
  for (const Slot& slot : plan_.slots) {
    if (slot.result == ir::kNone) continue;
    if (slot.kind == Slot::Kind::Input) (*buffers_[slot.first])->forget_derived();
    *buffers_[slot.result] = std::move(slot.kind == Slot::Kind::Input ? *buffers_[slot.first] : *output++);
  }
}

}  // namespace treadle::engine
