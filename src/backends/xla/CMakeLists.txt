# Nothing of XLA is needed here: pjrt/abi.hpp declares what is used of a plugin, which is loaded at run time.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(treadle_xla MODULE ${sources})
target_link_libraries(treadle_xla PRIVATE treadle_internals Threads::Threads ${CMAKE_DL_LIBS})
treadle_precompile(treadle_xla ir/graph.hpp)
install(TARGETS treadle_xla DESTINATION ${TREADLE_LIBRARY_DIR})

# Writing a program's text takes no time beside compiling it.
file(GLOB writers CONFIGURE_DEPENDS stablehlo/*.cpp)
set_source_files_properties(${writers} PROPERTIES COMPILE_OPTIONS -Og)

if(TREADLE_DEVELOP)
  add_executable(compile_for_tpu ${PROJECT_SOURCE_DIR}/tests/xla/compile_for_tpu.cpp pjrt/plugin.cpp)
  target_link_libraries(compile_for_tpu PRIVATE treadle_internals ${CMAKE_DL_LIBS})
endif()
