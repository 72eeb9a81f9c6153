cmake_minimum_required(VERSION 3.24)
project(steppe VERSION 0.1.0 LANGUAGES CXX)

option(STEPPE_PYTHON "Build the Python extension" OFF)
option(STEPPE_TESTS "Build the C++ tests" OFF)
option(STEPPE_CUDA "Build the CUDA back end, as a library that is loaded on first use" OFF)
option(STEPPE_CUDA_EMULATION "Build the CUDA back end's source for the CPU, to test it" OFF)
option(STEPPE_UNITY "Compile each folder as one unit: a whole build is quicker, and an edit slower" ON)
set(STEPPE_SANITIZE OFF CACHE STRING "ON for the address and undefined-behaviour sanitizers, or thread")
set(STEPPE_SIMD_TARGETS "" CACHE STRING
  "SIMD targets to build, if not all: native, baseline, or a list of avx2, avx512 and neon")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "steppe needs g++ 12 or newer, but ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_VERSION}. Name another compiler in the environment variable CXX.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(STEPPE_SANITIZE)
  # Optimising instrumented code takes far longer than the tests then save.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")
endif()
if(STEPPE_SANITIZE STREQUAL "thread")
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(STEPPE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  # Checks made as calls compile a third faster than inline ones.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(OpenMP REQUIRED)
include(cmake/build_time.cmake)
include(cmake/headers.cmake)
include(cmake/library.cmake)

if(SKBUILD)
  # The extension holds its own copy of the library.
  set_target_properties(steppe PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  include(cmake/install.cmake)
endif()

if(STEPPE_PYTHON)
  include(cmake/python.cmake)
endif()
if(STEPPE_CUDA OR STEPPE_CUDA_EMULATION)
  include(cmake/cuda.cmake)
endif()
if(STEPPE_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
