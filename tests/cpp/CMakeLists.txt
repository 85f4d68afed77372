find_package(GTest QUIET)
treadle_require(GTest_FOUND libgtest-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(treadle_tests ${sources})
target_compile_options(treadle_tests PRIVATE -O0)  # the library does the work; this keeps the build short
target_link_libraries(treadle_tests PRIVATE treadle_internals external::hwy GTest::gtest_main)
treadle_precompile(treadle_tests gtest/gtest.h treadle/tensor.hpp)
gtest_discover_tests(treadle_tests DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
