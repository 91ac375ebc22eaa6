cmake_minimum_required(VERSION 3.18)
project(oldstyle C CXX)

set(CRT_LIBS microtvm_rpc_server microtvm_rpc_common aot_executor_module aot_executor
             graph_executor_module graph_executor common memory)
set(CRT_CONFIG_PATH "${CMAKE_SOURCE_DIR}/src")
add_subdirectory(crt)

# As in microTVM's host template, the model's own include folder is not on the path, and the
# model is linked last.
include_directories(crt/include)
file(GLOB kernels model/codegen/host/src/*.c)
add_library(model STATIC ${kernels})
target_compile_options(model PRIVATE -w)
add_executable(main src/main.cc src/platform.cc)
target_link_libraries(main ${CRT_LIBS} model)
