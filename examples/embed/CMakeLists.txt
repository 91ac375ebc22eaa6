cmake_minimum_required(VERSION 3.18)
project(two_models C)

set(FIRST_MODEL "${CMAKE_CURRENT_SOURCE_DIR}/../digits/digits.tflite" CACHE FILEPATH "An int8 classifier")
set(SECOND_MODEL "${FIRST_MODEL}" CACHE FILEPATH "Another int8 classifier")
set(BOARD host CACHE STRING "The board whose CPU the kernels are for")
find_program(MICRORIG microrig REQUIRED)

# Makes the library NAME from a model file, and again whenever that file changes.
function(add_model name model)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_archive")
  set(code "${folder}/codegen/host")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${code}/src/${name}.c" "${code}/include/${name}.h"
    COMMAND "${MICRORIG}" compile "${model}" --name ${name} --board "${BOARD}" -o model.tar
    COMMAND "${CMAKE_COMMAND}" -E tar xf model.tar
    # An archive has no dates, so that its bytes repeat.
    COMMAND "${CMAKE_COMMAND}" -E touch "${code}/src/${name}.c" "${code}/include/${name}.h"
    DEPENDS "${model}"
    WORKING_DIRECTORY "${folder}"
    VERBATIM)
  add_library(${name} STATIC "${code}/src/${name}.c")
  target_include_directories(${name} PUBLIC "${code}/include")
endfunction()

add_model(first "${FIRST_MODEL}")
add_model(second "${SECOND_MODEL}")

add_executable(two_models main.c)
target_link_libraries(two_models PRIVATE first second)
