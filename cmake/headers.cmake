# Reads a version from the macros PREFIX_MAJOR, _MINOR and _PATCH, in the headers that follow.
function(steppe_read_version result folder prefix)
  set(numbers "")
  foreach(header IN LISTS ARGN)
    if(EXISTS ${folder}/${header})
      file(STRINGS ${folder}/${header} lines REGEX "^#define ${prefix}_(MAJOR|MINOR|PATCH) ")
      list(TRANSFORM lines REPLACE "^#define [A-Z_]+ +([0-9]+).*" "\\1")
      list(FILTER lines INCLUDE REGEX "^[0-9]+$")
      list(APPEND numbers ${lines})
    endif()
  endforeach()
  list(JOIN numbers . version)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

# Sets `variable` to the folder that holds a library's HEADER. Takes an installed copy that is new
# enough, else the pinned release at URL, else says what to install.
function(steppe_find_headers variable)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;MINIMUM;HEADER;URL;SHA256;DEBIAN;ELSEWHERE" VERSION)
  find_path(${variable} ${arg_HEADER} DOC "The folder that holds ${arg_HEADER}")
  set(problem "They are not installed")
  if(${variable})
    steppe_read_version(version ${${variable}} ${arg_VERSION})
    if(version VERSION_GREATER_EQUAL arg_MINIMUM)
      return()
    endif()
    set(problem "Those in ${${variable}} have version \"${version}\"")
    unset(${variable} CACHE)
  endif()

  message(STATUS "Fetching ${arg_NAME} from ${arg_URL}")
  cmake_path(GET arg_HEADER PARENT_PATH short_name)
  set(folder ${PROJECT_BINARY_DIR}/fetched/${short_name})
  file(DOWNLOAD ${arg_URL} ${folder}.archive STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
  list(GET status 0 failed)
  list(GET status 1 reason)
  if(NOT failed)
    file(SHA256 ${folder}.archive hash)
    if(NOT hash STREQUAL arg_SHA256)
      set(failed TRUE)
      set(reason "the download has the wrong checksum")
    endif()
  endif()
  if(failed)
    message(FATAL_ERROR
      "steppe needs the headers of ${arg_NAME} ${arg_MINIMUM} or newer. ${problem}, "
      "and fetching them failed (${reason}). On Debian or Ubuntu, run:\n"
      "  sudo apt-get install ${arg_DEBIAN}\n"
      "Elsewhere, install your system's package (often ${arg_ELSEWHERE}), or unpack a release and "
      "add the folder that holds ${arg_HEADER} to the environment variable CMAKE_INCLUDE_PATH.")
  endif()

  file(ARCHIVE_EXTRACT INPUT ${folder}.archive DESTINATION ${folder})
  file(GLOB release LIST_DIRECTORIES true ${folder}/*)
  find_path(${variable} ${arg_HEADER} PATHS ${release} PATH_SUFFIXES single_include include
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endfunction()

# Only their headers are used, so nothing needs these at run time.
set(STEPPE_HIGHWAY_URL https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz
  CACHE STRING "Where to fetch Highway 1.2.0 if none is installed")
steppe_find_headers(STEPPE_HIGHWAY_INCLUDE
  NAME Highway MINIMUM 1.0.3 HEADER hwy/highway.h VERSION HWY hwy/highway.h hwy/base.h
  URL ${STEPPE_HIGHWAY_URL}
  SHA256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
  DEBIAN libhwy-dev ELSEWHERE "highway or highway-devel")

set(STEPPE_JSON_URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  CACHE STRING "Where to fetch nlohmann/json 3.11.3 if none is installed")
steppe_find_headers(STEPPE_JSON_INCLUDE
  NAME nlohmann/json MINIMUM 3.11 HEADER nlohmann/json.hpp
  VERSION NLOHMANN_JSON_VERSION nlohmann/json.hpp nlohmann/detail/abi_macros.hpp
  URL ${STEPPE_JSON_URL}
  SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
  DEBIAN nlohmann-json3-dev ELSEWHERE "nlohmann-json or json-devel")
