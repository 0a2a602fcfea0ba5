# The target flash_highway. Only Highway's headers are used, so a library needs nothing of it to run
# or to cross-compile.
include_guard(GLOBAL)
find_path(FLASH_HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
add_library(flash_highway INTERFACE IMPORTED GLOBAL)
target_include_directories(flash_highway INTERFACE ${FLASH_HIGHWAY_INCLUDE_DIR})

# That leaves AVX-512, AVX2 and the portable fallback on x86, and NEON on Arm.
set(disabled "HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
option(FLASH_CPU_AVX512 "Build the CPU kernel for AVX-512 too" ON)
if(NOT FLASH_CPU_AVX512)
  string(APPEND disabled "|HWY_AVX3")
endif()
target_compile_definitions(flash_highway INTERFACE "HWY_DISABLED_TARGETS=(${disabled})"
  HWY_IS_DEBUG_BUILD=0)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_definitions(flash_highway INTERFACE HWY_COMPILE_ONLY_STATIC)
endif()
