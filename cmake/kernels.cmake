# The CPU kernels, compiled once for each SIMD target.
set(avx2_flags -march=haswell -maes -mtune=generic)
# GCC takes the undefined vectors in its own AVX-512 intrinsics for uninitialised ones.
set(avx512_flags -march=skylake-avx512 -maes -mtune=generic
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
set(neon_flags -march=armv8-a+crypto)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(available neon)
else()
  set(available avx2 avx512)
endif()
set(simd_targets ${STEPPE_SIMD_TARGETS})
if(NOT simd_targets)
  set(simd_targets ${available})
elseif(simd_targets STREQUAL "native")
  list(GET available 0 simd_targets)
  file(READ /proc/cpuinfo cpu)
  if(cpu MATCHES " avx512bw" AND cpu MATCHES " avx512dq" AND cpu MATCHES " avx512vl")
    set(simd_targets avx512)
  endif()
elseif(simd_targets STREQUAL "baseline")
  list(GET available 0 simd_targets)
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/steppe/backend/cpu/kernels/*.cpp)
foreach(target IN LISTS simd_targets)
  if(NOT target IN_LIST available)
    message(FATAL_ERROR "STEPPE_SIMD_TARGETS: expected native, baseline or a list from "
      "\"${available}\", but got \"${STEPPE_SIMD_TARGETS}\"")
  endif()
  add_library(steppe_${target} OBJECT ${kernel_sources})
  target_link_libraries(steppe_${target} PRIVATE steppe_options)
  target_include_directories(steppe_${target} SYSTEM PRIVATE ${STEPPE_HIGHWAY_INCLUDE})
  # A unique symbol cannot be made local.
  target_compile_options(steppe_${target} PRIVATE
    ${${target}_flags} $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  target_compile_definitions(steppe_${target} PRIVATE
    STEPPE_SIMD=${target} HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
  steppe_precompile(steppe_${target} <hwy/highway.h>)
  steppe_unite_folders(steppe_${target})

  set(object ${PROJECT_BINARY_DIR}/kernels_${target}.o)
  add_custom_command(OUTPUT ${object} VERBATIM
    DEPENDS steppe_${target} $<TARGET_OBJECTS:steppe_${target}> ${CMAKE_CURRENT_LIST_DIR}/localize.cmake
    COMMAND ${CMAKE_COMMAND} -DLINKER=${CMAKE_LINKER} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
      "-DOBJECTS=$<TARGET_OBJECTS:steppe_${target}>" -DOUTPUT=${object}
      -P ${CMAKE_CURRENT_LIST_DIR}/localize.cmake)
  add_custom_target(steppe_${target}_object DEPENDS ${object})
  add_dependencies(steppe_objects steppe_${target}_object)
  target_sources(steppe_objects INTERFACE ${object})

  string(TOUPPER ${target} upper)
  set_property(SOURCE src/steppe/backend/cpu/backend.cpp
    APPEND PROPERTY COMPILE_DEFINITIONS STEPPE_HAS_${upper})
endforeach()
