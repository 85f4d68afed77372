#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::cuda {

/// The machine code of each kernel for `architecture` (90 for sm_90), from the disk cache or compiled in parallel.
/// Each source is put after kernels/prelude.cuh.
std::vector<std::string> compile_kernels(std::span<const std::string_view> sources, int architecture);

/// "13.0"
std::string nvrtc_version();

}  // namespace treadle::cuda
