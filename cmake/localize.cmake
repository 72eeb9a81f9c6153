# Runs at build time. Links one SIMD target's OBJECTS into OUTPUT, with private copies of the inline
# functions and templates that they use. A linker keeps any one copy of such a function, and so could
# give an AVX2 CPU the one that was compiled for AVX-512.
cmake_policy(VERSION 3.24)

list(FILTER OBJECTS INCLUDE REGEX "\\.o$")
execute_process(COMMAND ${LINKER} -r -o ${OUTPUT}.whole ${OBJECTS} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${NM} --format=sysv --defined-only ${OUTPUT}.whole
  OUTPUT_FILE ${OUTPUT}.symbols COMMAND_ERROR_IS_FATAL ANY)

# Constants go too, because a virtual table points to code. Variables must stay shared.
file(STRINGS ${OUTPUT}.symbols symbols REGEX "\\| +[VW] +\\|.*\\|\\.(text|rodata|data\\.rel\\.ro)")
list(TRANSFORM symbols REPLACE " *\\|.*" "\n")
file(WRITE ${OUTPUT}.symbols ${symbols})
execute_process(COMMAND ${OBJCOPY} --remove-section=.group --localize-symbols=${OUTPUT}.symbols
  ${OUTPUT}.whole ${OUTPUT} COMMAND_ERROR_IS_FATAL ANY)
