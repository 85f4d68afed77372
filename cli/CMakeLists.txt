find_package(CLI11 QUIET)
treadle_require(CLI11_FOUND libcli11-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(treadle_command ${sources})
set_target_properties(treadle_command PROPERTIES OUTPUT_NAME treadle)
target_link_libraries(treadle_command PRIVATE treadle_internals CLI11::CLI11)
target_compile_definitions(treadle_command PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle_command PRIVATE -O0)  # the work is in the library; this keeps the build short
treadle_precompile(treadle_command CLI/CLI.hpp)

if(SKBUILD)
  # pip puts the command in <prefix>/bin, and the package in whichever of these folders its scheme has.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  set(folders lib/${python}/site-packages lib64/${python}/site-packages lib/${python}/dist-packages .)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../\\0/${TREADLE_LIBRARY_DIR}")
  set_target_properties(treadle_command PROPERTIES INSTALL_RPATH "${folders}")
  install(TARGETS treadle_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS treadle_command DESTINATION bin)
endif()

# Runs the command with `arguments`, and expects output that matches `pattern`.
function(treadle_command_test name arguments pattern)
  add_test(NAME Command.${name} COMMAND treadle_command ${arguments})
  set_tests_properties(Command.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()

if(TREADLE_DEVELOP)
  treadle_command_test(ListsDevices devices "cpu .*memory: .*libraries: .*OpenBLAS.*cuda(:0| +unavailable: .)")
  treadle_command_test(TimesEachOp "bench;--size;8" "cpu.*matmul +8 +[0-9.]+ .*det +8 +[0-9.]+ .*eig +8 +[0-9.]+ ")
  treadle_command_test(RefusesBadSize "bench;--size;0" "--size: .*0 not in range")
  treadle_command_test(TimesChainsOfProducts "bench;flops;--size;16;--count;5;--shards;2;--device;cpu"
    "2 × 5 products of 16×16 float32.*[0-9] TFLOP/s")
  treadle_command_test(RefusesIntegerFlops "bench;flops;--dtype;int8" "int8 not in")
  treadle_command_test(NamesUnknownSubcommand frobnicate "not expected: frobnicate")
endif()
