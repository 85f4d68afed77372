if(NOT TARGET treadle_cuda OR NOT TREADLE_PYTHON)
  add_test(NAME Cuda.NotBuilt COMMAND ${CMAKE_COMMAND} -E echo "skipped: needs the CUDA toolkit and TREADLE_PYTHON")
  set_tests_properties(Cuda.NotBuilt PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)

# Runs the Python tests of this folder, with the variables that follow `name`.
function(treadle_cuda_test name)
  add_test(NAME Cuda.${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(Cuda.${name} PROPERTIES ENVIRONMENT_MODIFICATION
    "PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/bindings/python;${ARGN}")
endfunction()

treadle_cuda_test(OnGpu)
set_tests_properties(Cuda.OnGpu PROPERTIES SKIP_REGULAR_EXPRESSION "needs a CUDA device")

find_library(TREADLE_NVRTC_LIBRARY nvrtc HINTS ${TREADLE_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
find_library(TREADLE_CUDNN_LIBRARY cudnn HINTS ${TREADLE_CUDNN_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
find_file(TREADLE_DRIVER_STUB stubs/libcuda.so HINTS ${TREADLE_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
if(NOT TREADLE_NVRTC_LIBRARY OR NOT TREADLE_CUDNN_LIBRARY OR NOT TREADLE_DRIVER_STUB)
  message(STATUS "The CUDA back end will not be tested without a GPU: that needs the libraries of the toolkit and cuDNN.")
  return()
endif()

# One library plays the driver and all of NVIDIA's libraries, under their names, in a folder of its own that is never
# installed. See stand_in/stand_in.hpp.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
file(GLOB sources CONFIGURE_DEPENDS stand_in/*.cpp)
add_library(cuda_stand_in MODULE ${sources})
add_library(thread_keys MODULE stand_in/thread_keys.c)
target_compile_options(thread_keys PRIVATE -fno-sanitize=all)
target_link_options(thread_keys PRIVATE -fno-sanitize=all)
add_dependencies(cuda_stand_in thread_keys)
set_target_properties(cuda_stand_in thread_keys PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
target_include_directories(cuda_stand_in SYSTEM PRIVATE ${TREADLE_CUDA_INCLUDE_DIR} ${TREADLE_CUDNN_INCLUDE_DIR})
target_compile_options(cuda_stand_in PRIVATE -O1)
set_source_files_properties(stand_in/threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)  # it changes stacks
target_compile_definitions(cuda_stand_in PRIVATE
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" REAL_NVRTC="${TREADLE_NVRTC_LIBRARY}"
  REAL_CUDNN="${TREADLE_CUDNN_LIBRARY}" DRIVER_STUB="${TREADLE_DRIVER_STUB}" THREAD_KEYS="$<TARGET_FILE:thread_keys>"
  INTRINSICS="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/intrinsics.hpp")
target_link_libraries(cuda_stand_in PRIVATE treadle_internals ${CMAKE_DL_LIBS})
target_link_options(cuda_stand_in PRIVATE -Wl,-Bsymbolic-functions)

file(MAKE_DIRECTORY ${folder})
foreach(name cuda.so.1 cudart.so.13 nvrtc.so.13 cublas.so.13 cublasLt.so.13 cudnn.so.9 cusolver.so.12 nccl.so.2)
  file(CREATE_LINK libcuda_stand_in.so ${folder}/lib${name} SYMBOLIC)
endforeach()
treadle_cuda_test(OnStandIn LD_LIBRARY_PATH=path_list_prepend:${folder} TREADLE_EXPECT_CUDA=set:1)
