#pragma once

#include <string>

// OpenBLAS, loaded when it is first needed: PyPI's scipy-openblas32 where there is one, and otherwise the system's.

namespace treadle::cpu {

/// Throws, and says what to install, if there is no OpenBLAS. It is called before a factorisation is recorded.
void load_openblas();

/// "OpenBLAS 0.3.34 (Haswell)", or "no OpenBLAS".
std::string openblas_version();

}  // namespace treadle::cpu
