#pragma once

#include "core/buffer.hpp"
#include "treadle/runtime.hpp"

// Host memory. Large blocks are kept for reuse, since touching fresh pages costs more than most kernels do.

namespace treadle::cpu {

/// Aligned to 64 bytes, unless it is smaller than that.
Ref<Buffer> allocate(std::size_t bytes);

/// Whether the machine, the control group and the process's limits leave room for this many more bytes.
bool has_room(std::int64_t bytes);

/// These count the large blocks only.
MemoryUse memory_use();
void reset_peak_memory();
void empty_cache();

/// Makes the allocator safe across `fork`. Its lock is taken after those whose handlers are registered later.
void guard_allocator_against_fork();

}  // namespace treadle::cpu
