file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# A folder with a CMakeLists.txt of its own is a library that is loaded on first use.
file(GLOB_RECURSE own_lists CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM own_lists ${CMAKE_CURRENT_LIST_FILE})
set(loaded_libraries)
foreach(own_list ${own_lists})
  cmake_path(GET own_list PARENT_PATH folder)
  file(GLOB_RECURSE own_sources ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${own_sources} "")
  list(APPEND loaded_libraries ${folder})
endforeach()

add_library(treadle SHARED ${sources})
add_library(treadle::treadle ALIAS treadle)
target_include_directories(treadle
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(treadle PUBLIC cxx_std_20)
target_link_libraries(treadle PRIVATE
  fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS}
  external::hwy external::sleef external::dnnl)
treadle_precompile(treadle treadle/tensor.hpp)
target_link_options(treadle PRIVATE -Wl,-Bsymbolic-functions)
set_source_files_properties(c_api/runtime.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(backends/cpu/fft.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${TREADLE_DUCC_DIR}")
install(TARGETS treadle EXPORT treadle DESTINATION ${TREADLE_LIBRARY_DIR})
install(FILES ${TREADLE_DUCC_NOTICE} DESTINATION ${TREADLE_LIBRARY_DIR})

# Files named *_loops.cpp are compiled once for each instruction set, and rely on the vectoriser, as a few others do.
file(GLOB_RECURSE loops CONFIGURE_DEPENDS backends/cpu/*_loops.cpp)
set_source_files_properties(${loops} backends/cpu/indexing.cpp backends/cpu/nonzero.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Index registers for each vector would spill the interpreter's state, and unaligned steps cost up to a fifth.
  set_property(SOURCE backends/cpu/fused/chain_loops.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-ivopts -falign-jumps=32 -falign-functions=64)
endif()

# Every op passes through these, and a small op's time is mostly their calls.
set_source_files_properties(autograd/backward.cpp engine/batch.cpp engine/engine.cpp engine/recording.cpp
  tensor/primitives.cpp tensor/tape.cpp PROPERTIES COMPILE_OPTIONS -O3)

# These run once for a model, so they are optimised less, which is quicker.
file(GLOB converters CONFIGURE_DEPENDS onnx/*.cpp program/torchscript/*.cpp)
set_source_files_properties(${converters} PROPERTIES COMPILE_OPTIONS -O1)

# For the parts of this project that reach below the public headers.
add_library(treadle_internals INTERFACE)
target_include_directories(treadle_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(treadle_internals INTERFACE treadle fmt::fmt)

# `backends` builds every back end that this machine has the headers for.
add_custom_target(backends)
foreach(folder ${loaded_libraries})
  add_subdirectory(${folder})
  cmake_path(GET folder FILENAME name)
  if(folder MATCHES "/backends/${name}$" AND TARGET treadle_${name})
    add_dependencies(backends treadle_${name})
  endif()
endforeach()
