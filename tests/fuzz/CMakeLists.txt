# A project of its own, for tools/fuzz. Clang compiles the parsers again, with libFuzzer's counters and the sanitizers,
# and the rest of Treadle comes from the finished build in TREADLE_BUILD.
cmake_minimum_required(VERSION 3.25)
project(treadle_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(remote src/backends/remote)
find_package(fmt REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr,function
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
add_link_options(-fuse-ld=mold -fsanitize=fuzzer,address,undefined)
include_directories(${root}/include ${root}/src)
include_directories(SYSTEM ${TREADLE_BUILD}/${remote})
link_libraries(${TREADLE_BUILD}/lib/libtreadle.so fmt::fmt-header-only)  # Clang names some of its templates otherwise than GCC

function(treadle_parser name)
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE sources)
  add_library(${name} OBJECT ${sources})
endfunction()

function(treadle_fuzzer name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

treadle_parser(idx_reader src/data/idx.cpp)
treadle_parser(npy_reader src/data/npy.cpp)
treadle_parser(safetensors_reader src/checkpoint/json.cpp src/checkpoint/records.cpp src/checkpoint/safetensors.cpp
  tests/fuzz/safetensors_mutator.cpp)
treadle_parser(checkpoint_reader src/checkpoint/load.cpp)
treadle_parser(program_reader src/program/code.cpp src/program/decode.cpp src/program/file.cpp)
set(torchscript archive aten builder pickle syntax zip)
list(TRANSFORM torchscript REPLACE ".+" "src/program/torchscript/\\0.cpp")
treadle_parser(torchscript_reader ${torchscript})
treadle_parser(session src/ir/verify.cpp ${remote}/wire.cpp ${remote}/server/confine.cpp ${remote}/server/offer.cpp
  ${remote}/server/served_batch.cpp ${remote}/server/session.cpp)

treadle_fuzzer(idx idx_reader ZLIB::ZLIB)
treadle_fuzzer(npy npy_reader)
treadle_fuzzer(checkpoint checkpoint_reader safetensors_reader)
treadle_fuzzer(program program_reader safetensors_reader)
treadle_fuzzer(torchscript torchscript_reader ZLIB::ZLIB)
treadle_fuzzer(remote session ${TREADLE_BUILD}/${remote}/libtreadle_remote_session.a protobuf::libprotobuf)
