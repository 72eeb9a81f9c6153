find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# pip puts nanobind in a new place for each build. A copy at a fixed path lets ccache hit.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_source OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET nanobind_source PARENT_PATH nanobind_source)
file(COPY ${nanobind_source}/ DESTINATION ${PROJECT_BINARY_DIR}/nanobind)
find_package(nanobind 3.1 CONFIG REQUIRED PATHS ${PROJECT_BINARY_DIR}/nanobind/cmake NO_DEFAULT_PATH)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_C NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN steppe ${binding_sources})
target_include_directories(_C PRIVATE python)
steppe_precompile(_C <nanobind/nanobind.h>)
steppe_unite_folders(_C)
target_link_libraries(_C PRIVATE steppe_objects steppe_options)
target_link_options(_C PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map)
# Keeps Python from unwinding a daemon thread through our frames: see runtime/interpreter.cpp.
target_link_options(_C PRIVATE LINKER:--wrap=__gxx_personality_v0)

if(SKBUILD)
  set(stub_folder ${PROJECT_BINARY_DIR}/stubs/_C)
  install(TARGETS _C LIBRARY DESTINATION steppe)
  install(DIRECTORY ${stub_folder} DESTINATION steppe)
  # Error messages give the paths of these pages.
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION steppe/_manual)
else()
  set(stub_folder ${PROJECT_SOURCE_DIR}/python/steppe/_C)
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/steppe)
endif()
add_custom_command(TARGET _C POST_BUILD COMMAND
  ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/scripts/make_stubs.py $<TARGET_FILE:_C> ${stub_folder})
