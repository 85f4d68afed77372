# Only headers are needed here: the driver and every library are loaded when a program first needs them.
find_path(TREADLE_CUDA_INCLUDE_DIR nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(TREADLE_CUDNN_INCLUDE_DIR cudnn.h HINTS ENV CUDNN_PATH ${TREADLE_CUDA_INCLUDE_DIR} PATH_SUFFIXES include)

foreach(header cuda.h nvrtc.h cublasLt.h cusolverDn.h)
  if(NOT EXISTS ${TREADLE_CUDA_INCLUDE_DIR}/${header})
    message(STATUS "Building without CUDA: ${header} was not found. Set CUDA_HOME to a CUDA 13 toolkit.")
    return()
  endif()
endforeach()
file(STRINGS ${TREADLE_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" version "${version}")
if(version LESS 13000)
  message(STATUS "Building without CUDA: the toolkit in ${TREADLE_CUDA_INCLUDE_DIR} is older than CUDA 13.")
  return()
endif()
if(NOT TREADLE_CUDNN_INCLUDE_DIR)
  message(STATUS "Building without CUDA: cudnn.h was not found. Set CUDNN_PATH to cuDNN 9.")
  return()
endif()

# The text that every generated kernel starts with.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/prelude.cuh)
file(READ kernels/prelude.cuh prelude)
file(CONFIGURE OUTPUT prelude.inc CONTENT "R\"cuda(@prelude@)cuda\"\n" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(treadle_cuda MODULE ${sources})
target_include_directories(treadle_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(treadle_cuda SYSTEM PRIVATE ${TREADLE_CUDA_INCLUDE_DIR} ${TREADLE_CUDNN_INCLUDE_DIR})
target_link_libraries(treadle_cuda PRIVATE treadle_internals Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS treadle_cuda DESTINATION ${TREADLE_LIBRARY_DIR})

# Writing a kernel's text takes no time beside compiling it.
file(GLOB writers CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${writers} PROPERTIES COMPILE_OPTIONS -O1)
