include(FlashHighway)
include(FlashOpenMP)

add_library(flashrt_cpu OBJECT CpuBackend.cpp Kernel.cpp ReplayPlan.cpp SharedMaps.cpp Threads.cpp)
target_include_directories(flashrt_cpu PRIVATE ..)
target_link_libraries(flashrt_cpu PRIVATE flashrt_headers flash_highway flash_openmp)
target_compile_options(flashrt_cpu PRIVATE -Werror=switch)
set_target_properties(flashrt_cpu PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(flashrt PRIVATE flashrt_cpu)
