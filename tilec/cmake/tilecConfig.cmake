# For `find_package(tilec)`.
#
#   tilec_add_library(NAME SOURCE kernels.py [KERNELS name...] [ARCHS arch...] [OPTIONS flag...])
#
# NAME is an interface library. What links to it can include the package's header, and is linked with the driver.

if(CMAKE_VERSION VERSION_LESS 3.21)
  set(tilec_FOUND FALSE)
  set(tilec_NOT_FOUND_MESSAGE "tilec needs CMake 3.21 or later.")
  return()
endif()
include("${CMAKE_CURRENT_LIST_DIR}/tilecCommand.cmake")
if(NOT tilec_COMMAND)
  set(tilec_FOUND FALSE)
  set(tilec_NOT_FOUND_MESSAGE "There is no `tilec` command. Put it on PATH, or set tilec_COMMAND.")
  return()
endif()

# The driver installs libcuda.so.1. A machine with none can link against the toolkit's stub.
find_library(tilec_DRIVER NAMES libcuda.so.1 cuda DOC "The NVIDIA driver's library, or a stub of it"
  PATHS ENV LD_LIBRARY_PATH ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES lib64/stubs lib/stubs)

if(tilec_DRIVER AND NOT TARGET tilec::driver)  # as a plain path it may become -lcuda, which needs a link too
  add_library(tilec::driver UNKNOWN IMPORTED GLOBAL)
  set_target_properties(tilec::driver PROPERTIES IMPORTED_LOCATION "${tilec_DRIVER}")
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

function(tilec_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE" "KERNELS;ARCHS;OPTIONS")
  if(NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: tilec_add_library(NAME SOURCE file [KERNELS name...] [ARCHS arch...] [OPTIONS flag...])")
  endif()
  list(TRANSFORM arg_KERNELS PREPEND "--kernel=")
  list(TRANSFORM arg_ARCHS PREPEND "--arch=")
  cmake_path(ABSOLUTE_PATH arg_SOURCE NORMALIZE)
  _tilec_package_name("${arg_SOURCE}" package)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${name}.tilec")

  # tilec knows best what it read, so it is asked at every build. It leaves a package that is up to date untouched.
  add_custom_target(${name}_tilec ALL
    COMMAND ${tilec_COMMAND} build "${arg_SOURCE}" ${arg_KERNELS} ${arg_ARCHS} ${arg_OPTIONS} -o "${output}" --if-stale
    BYPRODUCTS "${output}/${package}/${package}.h"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Checking the kernels of ${name}"
    VERBATIM)

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_tilec)
  target_include_directories(${name} INTERFACE "${output}/${package}")
  set_target_properties(${name} PROPERTIES TILEC_PACKAGE "${output}/${package}")
  if(tilec_DRIVER)
    target_link_libraries(${name} INTERFACE tilec::driver)
  else()
    message(STATUS "tilec: found no libcuda for ${name}. To link a program, set tilec_DRIVER.")
  endif()
endfunction()

# As `tilec build` names it: my-kernels.py gives my_kernels_cuda.
function(_tilec_package_name source result)
  cmake_path(GET source STEM LAST_ONLY stem)
  if(stem STREQUAL "__init__")
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME stem)
  endif()
  string(REGEX REPLACE "[ -/:-@[-^`{-~]" "_" stem "${stem}")
  if(stem MATCHES "^[0-9]")
    string(PREPEND stem "_")
  endif()
  set(${result} "${stem}_cuda" PARENT_SCOPE)
endfunction()

cmake_policy(POP)
