# Parsing the standard library takes a third of a small file's time, so GCC does it once for each large target. Clang's
# builds go without, and so show an #include that is missing.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()
# With relative paths, builds in other folders of the same depth share the cached header, and so their objects.
if(CMAKE_CXX_COMPILER_LAUNCHER STREQUAL ccache)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ccache)
endif()

# The further arguments are the headers that most of the target's files include. One that few do would cost time.
function(treadle_precompile target)
  set(headers algorithm array atomic cmath functional memory mutex optional span string variant vector core/fail.hpp ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
  # GCC forgets the pragmas with which precompiled headers turn these off. clang-tidy looks for such faults too.
  set(false_alarms -Wno-uninitialized -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overread -Wno-stringop-overflow)
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:${false_alarms}>")
endfunction()
