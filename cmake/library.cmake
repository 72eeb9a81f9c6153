add_library(steppe_options INTERFACE)
target_include_directories(steppe_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
# Contraction stays off so that a result does not depend on what the compiler chose to fuse.
target_compile_options(steppe_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition;-fvisibility-inlines-hidden;-fno-plt>")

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
steppe_unite_folders(steppe_portable)

# The shared library and the Python extension each link all of these. The filter drops the
# precompiled header.
add_library(steppe_objects INTERFACE)
target_sources(steppe_objects INTERFACE "$<FILTER:$<TARGET_OBJECTS:steppe_portable>,INCLUDE,\\.o$>")
target_link_libraries(steppe_objects INTERFACE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
include(${CMAKE_CURRENT_LIST_DIR}/kernels.cmake)

add_library(steppe SHARED)
add_library(steppe::steppe ALIAS steppe)
target_compile_features(steppe PUBLIC cxx_std_20)
target_include_directories(steppe PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(steppe PRIVATE $<BUILD_INTERFACE:steppe_objects>)
# Calls inside the library bind to it, and so skip the dynamic linker's tables.
target_link_options(steppe PRIVATE LINKER:-Bsymbolic-functions)
