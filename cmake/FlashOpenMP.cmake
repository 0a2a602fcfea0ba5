# Defines the target flash_openmp.
include_guard(GLOBAL)
add_library(flash_openmp INTERFACE IMPORTED GLOBAL)

# Debian holds one libomp-N-dev at a time, so the one that is there may belong to another clang.
# It will do: we use parallel regions and critical sections, whose interface has not changed.
file(GLOB headers /usr/lib/llvm-*/lib/clang/*/include/omp.h)
find_package(OpenMP QUIET COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND headers)
  list(GET headers 0 header)
  cmake_path(GET header PARENT_PATH folder)
  find_library(FLASH_LIBOMP libomp.so.5 REQUIRED)
  target_compile_options(flash_openmp INTERFACE -fopenmp -idirafter${folder})
  target_link_libraries(flash_openmp INTERFACE ${FLASH_LIBOMP})
else()
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_compile_options(flash_openmp INTERFACE "SHELL:${OpenMP_CXX_FLAGS}")
  target_link_libraries(flash_openmp INTERFACE ${OpenMP_CXX_LIBRARIES})
endif()
