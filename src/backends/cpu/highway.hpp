#pragma once

// Chooses the instruction sets that vector loops are compiled for. It must come before any of Highway's headers:
//
//     #include "backends/cpu/highway.hpp"
//     #undef HWY_TARGET_INCLUDE
//     #define HWY_TARGET_INCLUDE "backends/cpu/name_loops.cpp"
//     #include <hwy/foreach_target.h>
//     #include <hwy/highway.h>
//
// On x86 they are AVX-512, AVX2 and the portable baseline: each further one costs build time and gains little.

#if defined(__x86_64__) && !defined(HWY_DISABLED_TARGETS)
// A better target has a lower bit.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3)
#elif defined(__aarch64__) && !defined(HWY_DISABLED_TARGETS)
// The loops keep vectors in arrays, which needs their width to be known when compiling.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
