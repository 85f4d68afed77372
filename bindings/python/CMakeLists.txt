find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_C NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN treadle ${sources})
target_link_libraries(_C PRIVATE treadle_internals)
target_compile_definitions(_C PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
add_custom_target(python DEPENDS _C)
install(TARGETS _C DESTINATION treadle)

if(TREADLE_DEVELOP)
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/treadle)
  add_custom_command(TARGET _C POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}
            ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/make_stubs.py)
endif()
