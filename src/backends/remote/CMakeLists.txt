find_package(Protobuf QUIET)
find_program(TREADLE_GRPC_PLUGIN grpc_cpp_plugin)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++)
endif()
if(NOT (Protobuf_FOUND AND Protobuf_PROTOC_EXECUTABLE AND GRPC_FOUND AND TREADLE_GRPC_PLUGIN))
  message(STATUS "Building without remote devices: gRPC was not found. Install it with: "
                 "apt-get install libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc pkg-config")
  return()
endif()

set(messages ${CMAKE_CURRENT_BINARY_DIR}/protocol.pb.cc)
set(service ${CMAKE_CURRENT_BINARY_DIR}/protocol.grpc.pb.cc)
add_custom_command(OUTPUT ${messages} ${service} protocol.pb.h protocol.grpc.pb.h DEPENDS protocol.proto
  COMMAND ${Protobuf_PROTOC_EXECUTABLE} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${TREADLE_GRPC_PLUGIN} protocol.proto VERBATIM)

# The protocol and all that the server does with a request, which need no gRPC.
add_library(treadle_remote_session STATIC
  ${messages} wire.cpp server/confine.cpp server/offer.cpp server/served_batch.cpp server/session.cpp)
target_include_directories(treadle_remote_session SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(treadle_remote_session PUBLIC treadle_internals protobuf::libprotobuf)

add_library(treadle_remote MODULE
  ${service} access.cpp platform.cpp token_file.cpp
  client/backend.cpp client/connection.cpp client/stream.cpp server/listener.cpp)
target_link_libraries(treadle_remote PRIVATE treadle_remote_session PkgConfig::GRPC Threads::Threads)
target_link_options(treadle_remote PRIVATE -Wl,--as-needed)
install(TARGETS treadle_remote DESTINATION ${TREADLE_LIBRARY_DIR})

# These are slow to optimise, and only hand messages to gRPC.
set_source_files_properties(${service} client/stream.cpp server/listener.cpp PROPERTIES COMPILE_OPTIONS -O1)

if(TREADLE_DEVELOP AND TREADLE_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME Remote.Servers
    COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${PROJECT_SOURCE_DIR}/tests/remote)
  set_tests_properties(Remote.Servers PROPERTIES ENVIRONMENT_MODIFICATION
    "PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/bindings/python")
endif()
