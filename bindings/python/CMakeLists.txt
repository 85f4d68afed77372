find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
treadle_require(Python_FOUND python3-dev)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "Treadle needs nanobind. Install it with: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_C NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN treadle ${sources})
target_link_libraries(_C PRIVATE treadle_internals)
target_compile_definitions(_C PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
treadle_precompile(_C nanobind/nanobind.h nanobind/stl/string.h treadle/tensor.hpp)
add_custom_target(python DEPENDS _C)

# The stubs are written by importing the package with the extension in it: in place, or else in a copy.
if(TREADLE_DEVELOP)
  set(root ${CMAKE_CURRENT_SOURCE_DIR})
else()
  set(root ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(TARGET _C PRE_LINK
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/treadle ${root}/treadle VERBATIM)
endif()
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${root}/treadle)
add_custom_command(TARGET _C POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${root}
          ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/make_stubs.py VERBATIM)

# pip is what installs the package; the extension alone is of no use under another prefix.
if(SKBUILD)
  install(TARGETS _C DESTINATION treadle)
  install(DIRECTORY ${root}/treadle/_C DESTINATION treadle)
  # The facade, where only `python -m treadle` finds it.
  install(DIRECTORY ../torch/torch DESTINATION treadle/_runner/site PATTERN __pycache__ EXCLUDE)
  # A wheel drops any other folder that is named *.dist-info.
  file(GLOB facade_metadata ../torch/*.dist-info/*)
  install(FILES ${facade_metadata} DESTINATION treadle/_runner/site/torch.egg-info)
endif()
