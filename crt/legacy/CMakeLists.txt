# For the standalone_crt layout, not for this folder. It defines one library for each folder of
# src/runtime/crt that CRT_LIBS names, or for all. CRT_CONFIG_PATH is the folder of crt_config.h.
cmake_minimum_required(VERSION 3.18)
project(microrig_standalone_crt C)

if(NOT CRT_CONFIG_PATH)
  message(FATAL_ERROR "Set CRT_CONFIG_PATH to the folder of the port's crt_config.h.")
endif()

set(root "${CMAKE_CURRENT_LIST_DIR}/src/runtime/crt")
set(wanted ${CRT_LIBS})
if(NOT wanted)
  file(GLOB wanted RELATIVE "${root}" "${root}/*")
endif()

foreach(folder IN LISTS wanted)
  file(GLOB sources "${root}/${folder}/*.c")
  if(sources)
    add_library(${folder} STATIC ${sources})
    target_include_directories(${folder} PRIVATE "${CRT_CONFIG_PATH}" include)
  endif()
endforeach()
