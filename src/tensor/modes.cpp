#include "treadle/modes.hpp"

namespace treadle {
namespace {
thread_local constinit bool grad_enabled = true;
}  // namespace

bool is_grad_enabled() { return grad_enabled; }
void set_grad_enabled(bool enabled) { grad_enabled = enabled; }

}  // namespace treadle
