# Only Highway's headers are used, so the library needs nothing of it to run or to cross-compile.
find_path(FLASH_HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
include(FlashOpenMP)

add_library(flashrt_cpu OBJECT CpuBackend.cpp Kernel.cpp ReplayPlan.cpp Threads.cpp)
target_include_directories(flashrt_cpu PRIVATE ..)
target_include_directories(flashrt_cpu SYSTEM PRIVATE ${FLASH_HIGHWAY_INCLUDE_DIR})
target_link_libraries(flashrt_cpu PRIVATE flashrt_headers flash_openmp)
target_compile_options(flashrt_cpu PRIVATE -Werror=switch)
set_target_properties(flashrt_cpu PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
# That leaves AVX-512, AVX2 and the portable fallback on x86, and NEON on Arm.
set(disabled "HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
option(FLASH_CPU_AVX512 "Build the CPU kernel for AVX-512 too" ON)
if(NOT FLASH_CPU_AVX512)
  string(APPEND disabled "|HWY_AVX3")
endif()
target_compile_definitions(flashrt_cpu PRIVATE "HWY_DISABLED_TARGETS=(${disabled})"
  HWY_IS_DEBUG_BUILD=0)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_definitions(flashrt_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
target_link_libraries(flashrt PRIVATE flashrt_cpu)
