#pragma once

#include <string_view>

namespace treadle {

/// Whether the result of the op of this name, or of its in-place form, has the order in memory of its operands.
bool is_order_keeping_op(std::string_view name);

}  // namespace treadle
