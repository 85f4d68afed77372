#pragma once

#include "engine/backend.hpp"

namespace treadle::cpu {

std::unique_ptr<engine::Executable> make_executable(engine::AddressedBackend& backend, const compiler::Plan& plan,
                                                    ir::Graph graph);

}  // namespace treadle::cpu
