# The CUDA back end. It is loaded by dlopen, and holds its own copy of the little that it needs of
# the core, so that it serves the Python extension and the C++ library alike.
find_package(CUDAToolkit 12.8 REQUIRED)

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/steppe/backend/cuda)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${cuda_folder}/*.cpp)
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${cuda_folder}/kernels/*.cu)
file(GLOB cuda_library_sources CONFIGURE_DEPENDS
  ${cuda_folder}/libraries/*.cpp ${cuda_folder}/libraries/*.cu)
foreach(name backend/density_list backend/loop_plan
    core/device core/dtype core/error core/scalar core/shape)
  list(APPEND cuda_host_sources src/steppe/${name}.cpp)
endforeach()

# The headers that fused kernels include at run time, as string literals.
set(embedded "")
foreach(name math/formula_list.h math/formulas.def math/formulas.h math/special.h
    math/special_tables.h math/bessel.h math/bessel_tables.h
    math/value.h cuda/kernels/chain_parts.h cuda/kernels/number.h)
  set(header steppe/backend/${name})
  file(READ src/${header} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${header})
  string(APPEND embedded "{\"${header}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded/embedded_headers.inc CONTENT "@embedded@" @ONLY)
set_property(SOURCE ${cuda_folder}/libraries/nvrtc.cpp
  PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/embedded)

# NVIDIA's Python packages come first: PyTorch loads those, and a process holds one version.
set(nvidia_packages "")
if(Python_EXECUTABLE AND NOT SKBUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';')"
    OUTPUT_VARIABLE nvidia_packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
set(hints ${STEPPE_CUDNN_ROOT} ${nvidia_packages} ${CUDAToolkit_LIBRARY_DIR}/..)
set(major ${CUDAToolkit_VERSION_MAJOR})
find_path(STEPPE_CUDNN_INCLUDE cudnn_graph.h HINTS ${hints} PATH_SUFFIXES cudnn/include include)
find_library(STEPPE_CUDNN libcudnn.so.9 HINTS ${hints} PATH_SUFFIXES cudnn/lib lib64 lib)
if(NOT STEPPE_CUDNN_INCLUDE OR NOT STEPPE_CUDNN)
  message(FATAL_ERROR "The CUDA back end needs cuDNN 9. Install NVIDIA's system package, or "
    "nvidia-cudnn-cu${major} with pip and name its folder in STEPPE_CUDNN_ROOT.")
endif()
find_library(STEPPE_NVRTC libnvrtc.so.${major}
  HINTS ${hints} PATH_SUFFIXES cu${major}/lib cuda_nvrtc/lib lib64 lib)
find_path(STEPPE_NVRTC_INCLUDE nvrtc.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${hints}
  PATH_SUFFIXES cu${major}/include cuda_nvrtc/include)
if(NOT STEPPE_NVRTC OR NOT STEPPE_NVRTC_INCLUDE)
  message(FATAL_ERROR "The CUDA back end needs NVRTC ${major}. Install that part of the toolkit, "
    "or NVIDIA's Python package of it.")
endif()
# The toolkit's headers go first, because NVIDIA's Python packages have others of the same names.
set_property(SOURCE ${cuda_folder}/libraries/nvrtc.cpp
  PROPERTY COMPILE_OPTIONS -idirafter${STEPPE_NVRTC_INCLUDE})

function(steppe_cuda_module name)
  target_link_libraries(${name} PRIVATE steppe_options)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
endfunction()

add_library(steppe_cuda_host OBJECT ${cuda_host_sources})
steppe_cuda_module(steppe_cuda_host)
target_include_directories(steppe_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

if(STEPPE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # No kernel needs more than sm_80, so one pass of the slow front end serves all generations.
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    set(cuda_code "--generate-code=arch=compute_80,code=[sm_80,sm_90,compute_80]")
  endif()
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  enable_language(CUDA)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
  # CMake knows nvcc's option for C++20 only from 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

  find_library(STEPPE_CUBLAS libcublas.so.${major} REQUIRED
    HINTS ${hints} PATH_SUFFIXES cu${major}/lib cublas/lib lib64 lib)
  find_path(STEPPE_CUBLAS_INCLUDE cublas_v2.h REQUIRED
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${hints} PATH_SUFFIXES cu${major}/include cublas/include)

  add_library(steppe_cuda MODULE ${cuda_kernel_sources} ${cuda_library_sources})
  steppe_cuda_module(steppe_cuda)
  set_target_properties(steppe_cuda PROPERTIES
    CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static INSTALL_RPATH_USE_LINK_PATH ON)
  # As on the CPU, a multiplication and an addition are fused only where the source says so.
  target_compile_options(steppe_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;${cuda_code}>")
  target_include_directories(steppe_cuda SYSTEM PRIVATE ${STEPPE_CUDNN_INCLUDE})
  set_property(SOURCE ${cuda_folder}/libraries/blas.cpp
    PROPERTY COMPILE_OPTIONS -idirafter${STEPPE_CUBLAS_INCLUDE})
  target_link_libraries(steppe_cuda PRIVATE steppe_cuda_host ${STEPPE_CUBLAS} ${STEPPE_CUDNN}
    ${STEPPE_NVRTC} ${CMAKE_DL_LIBS})

  if(SKBUILD)
    install(TARGETS steppe_cuda LIBRARY DESTINATION steppe)
  else()
    install(TARGETS steppe_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
  if(STEPPE_PYTHON AND NOT SKBUILD)
    add_custom_command(TARGET steppe_cuda POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy
      $<TARGET_FILE:steppe_cuda> ${PROJECT_SOURCE_DIR}/python/steppe)
  endif()
endif()

if(STEPPE_CUDA_EMULATION)
  # Each kernel file is included by one that CMake takes for C++.
  file(GLOB emulated_sources CONFIGURE_DEPENDS tests/cuda/emulation/*.cpp)
  foreach(source IN LISTS cuda_kernel_sources)
    cmake_path(GET source STEM name)
    set(wrapper ${PROJECT_BINARY_DIR}/emulated/${name}.cpp)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"steppe/backend/cuda/kernels/${name}.cu\"\n")
    list(APPEND emulated_sources ${wrapper})
  endforeach()
  list(FILTER emulated_sources EXCLUDE REGEX "/emulation/dnn.cpp$")
  add_library(steppe_cuda_emulation OBJECT ${emulated_sources} ${cuda_folder}/libraries/nvrtc.cpp)
  steppe_cuda_module(steppe_cuda_emulation)
  target_include_directories(steppe_cuda_emulation BEFORE PRIVATE tests/cuda/emulation)
  target_link_libraries(steppe_cuda_emulation PUBLIC steppe_cuda_host ${STEPPE_NVRTC} ${CMAKE_DL_LIBS})
  set_property(SOURCE tests/cuda/emulation/built_kernel.cpp PROPERTY COMPILE_DEFINITIONS
    "STEPPE_COMPILER=\"${CMAKE_CXX_COMPILER}\"" "STEPPE_SOURCES=\"${PROJECT_SOURCE_DIR}/src\"")
  # A GPU faults on a misaligned access, so the emulation does too.
  target_compile_options(steppe_cuda_emulation PRIVATE
    -Og -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error
    -Wno-unknown-pragmas -Wno-missing-field-initializers -Wno-maybe-uninitialized)

  function(steppe_emulated_library name)
    add_library(${name} MODULE ${ARGN})
    steppe_cuda_module(${name})
    target_link_libraries(${name} PRIVATE steppe_cuda_emulation steppe_cuda_host)
  endfunction()
  steppe_emulated_library(steppe_cuda_emulated tests/cuda/emulation/dnn.cpp)

  # The same, but the real cuDNN plans each convolution for a GPU that is only described.
  steppe_emulated_library(steppe_cuda_described tests/cuda/cudnn/described_gpu.cpp
    ${cuda_folder}/libraries/dnn.cpp ${cuda_folder}/libraries/dnn_plan.cpp)
  target_include_directories(steppe_cuda_described SYSTEM PRIVATE ${STEPPE_CUDNN_INCLUDE})
  target_link_libraries(steppe_cuda_described PRIVATE ${STEPPE_CUDNN})
  target_link_options(steppe_cuda_described PRIVATE
    LINKER:--wrap=cudnnCreate,--wrap=cudnnSetStream
    LINKER:--wrap=cudnnBackendSetAttribute,--wrap=cudnnBackendExecute)
  # A newer cuDNN loads only beside a driver, for which the toolkit's stub will do.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/driver)
  file(CREATE_LINK ${CUDA_cuda_driver_LIBRARY} ${PROJECT_BINARY_DIR}/driver/libcuda.so.1
    SYMBOLIC RESULT ignored)
endif()
