add_library(steppe_options INTERFACE)
target_include_directories(steppe_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
# Contraction stays off so that a result does not depend on what the compiler chose to fuse.
target_compile_options(steppe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition;-fvisibility-inlines-hidden;-fno-plt>")

# Parsing other libraries' headers takes about half the time of a typical file. Ours stay out, so
# that an edit rebuilds only what includes it.
function(steppe_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <bit> <cmath> <cstring>
    <functional> <limits> <map> <memory> <mutex> <numeric> <optional> <span> <string>
    <unordered_map> <vector> ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS src/steppe/*.cpp)
list(FILTER portable_sources EXCLUDE REGEX "/src/steppe/backend/(cpu/kernels|cuda)/")
if(STEPPE_SANITIZE STREQUAL "thread")
  list(TRANSFORM portable_sources REPLACE
    "src/steppe/backend/cpu/runtime/team" "tests/cpp/thread_sanitizer/team")
endif()
add_library(steppe_portable OBJECT ${portable_sources})
target_link_libraries(steppe_portable PRIVATE steppe_options OpenMP::OpenMP_CXX)
target_include_directories(steppe_portable SYSTEM PRIVATE ${STEPPE_JSON_INCLUDE})
steppe_precompile(steppe_portable)

set(avx2_flags -march=haswell -maes -mtune=generic)
set(avx512_flags -march=skylake-avx512 -maes -mtune=generic)
set(neon_flags -march=armv8-a+crypto)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(simd_targets neon)
else()
  set(simd_targets avx2 avx512)
endif()

# The order matters. Of the copies of an inline function the linker keeps the first, so objects go
# from the oldest instruction set to the newest, and none then calls code that its CPU cannot run.
set(STEPPE_OBJECTS $<TARGET_OBJECTS:steppe_portable>)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/steppe/backend/cpu/kernels/*.cpp)
foreach(target IN LISTS simd_targets)
  if(STEPPE_SIMD_TARGETS AND NOT target IN_LIST STEPPE_SIMD_TARGETS)
    continue()
  endif()
  add_library(steppe_${target} OBJECT ${kernel_sources})
  target_link_libraries(steppe_${target} PRIVATE steppe_options)
  target_include_directories(steppe_${target} SYSTEM PRIVATE ${STEPPE_HIGHWAY_INCLUDE})
  target_compile_options(steppe_${target} PRIVATE ${${target}_flags})
  target_compile_definitions(steppe_${target} PRIVATE
    STEPPE_SIMD=${target} HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
  steppe_precompile(steppe_${target} <hwy/highway.h>)
  string(TOUPPER ${target} upper)
  set_property(SOURCE src/steppe/backend/cpu/backend.cpp
    APPEND PROPERTY COMPILE_DEFINITIONS STEPPE_HAS_${upper})
  list(APPEND STEPPE_OBJECTS $<TARGET_OBJECTS:steppe_${target}>)
endforeach()

add_library(steppe SHARED ${STEPPE_OBJECTS})
add_library(steppe::steppe ALIAS steppe)
target_compile_features(steppe PUBLIC cxx_std_20)
target_include_directories(steppe PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(steppe PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Calls inside the library bind to it, and so skip the dynamic linker's tables.
target_link_options(steppe PRIVATE LINKER:-Bsymbolic-functions)
