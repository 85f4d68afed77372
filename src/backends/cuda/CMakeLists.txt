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

# NVIDIA's headers over cuDNN's graph API. They are the same in each of the release's wheels.
set(frontend ${PROJECT_BINARY_DIR}/external/cudnn-frontend-1.26.0)
set(TREADLE_CUDNN_FRONTEND_DIR ${frontend} CACHE PATH "The unpacked wheel of nvidia-cudnn-frontend 1.26.0")
if(NOT EXISTS ${TREADLE_CUDNN_FRONTEND_DIR}/include/cudnn_frontend.h)
  treadle_fetch_from_pypi(nvidia_cudnn_frontend-1.26.0-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    7d2a4981c3825f484187b8ade0203bbca69087b8b7472d1465c809a884f4b2e8 ${frontend}
    "set TREADLE_CUDNN_FRONTEND_DIR to that folder"
    --python-version 3.11 --platform manylinux_2_28_x86_64 nvidia-cudnn-frontend==1.26.0)
endif()
file(GLOB licence ${TREADLE_CUDNN_FRONTEND_DIR}/*.dist-info/licenses/LICENSE.txt)
configure_file(${licence} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cudnn-frontend-licence.txt COPYONLY)
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cudnn-frontend-licence.txt DESTINATION ${TREADLE_LIBRARY_DIR})
# Planning takes cuDNN far longer than this file's code does, and the headers take a minute to optimise.
set_source_files_properties(libraries/cudnn.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-O0;-fvisibility=hidden;-isystem;${TREADLE_CUDNN_FRONTEND_DIR}/include"
  COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB;NV_CUDNN_FRONTEND_DISABLE_LOGGING")

# The text that every generated kernel starts with.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/prelude.cuh)
file(READ kernels/prelude.cuh prelude)
file(CONFIGURE OUTPUT prelude.inc CONTENT "R\"cuda(@prelude@)cuda\"\n" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(treadle_cuda MODULE ${sources})
target_include_directories(treadle_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(treadle_cuda SYSTEM PRIVATE ${TREADLE_CUDA_INCLUDE_DIR} ${TREADLE_CUDNN_INCLUDE_DIR})
target_link_libraries(treadle_cuda PRIVATE treadle_internals Threads::Threads ${CMAKE_DL_LIBS})
treadle_precompile(treadle_cuda cuda.h ir/graph.hpp map set)
install(TARGETS treadle_cuda DESTINATION ${TREADLE_LIBRARY_DIR})

# Writing a kernel's text takes no time beside compiling it.
file(GLOB writers CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(${writers} PROPERTIES COMPILE_OPTIONS -O1)
