# What keeps the build short.

# With relative paths, ccache serves every build folder that lies directly inside any checkout.
find_program(STEPPE_CCACHE ccache)
if(STEPPE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_SLOPPINESS=pch_defines,time_macros ${STEPPE_CCACHE})
endif()

# Precompiles the standard library's headers and any others that are named. Ours stay out, so that an
# edit rebuilds only what includes it.
function(steppe_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <bit> <cmath> <cstring>
    <functional> <limits> <map> <memory> <mutex> <numeric> <optional> <span> <string>
    <unordered_map> <vector> ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

# Compiles the files of each folder as one unit, so that they instantiate their templates once.
function(steppe_unite_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${STEPPE_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes the included sources for headers, where a private type in a member is suspect.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(REGEX REPLACE "^src/steppe/|^python/" "" folder ${folder})
    string(REPLACE / _ unit ${folder})
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${unit})
  endforeach()
endfunction()
