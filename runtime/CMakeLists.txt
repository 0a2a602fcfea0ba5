# The compiler needs only these headers: the C interface and the table of capabilities.
add_library(flashrt_headers INTERFACE)
target_include_directories(flashrt_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
flash_export(flashrt_headers RuntimeHeaders Runtime)

add_library(flashrt SHARED
  common/Api.cpp
  common/Atoms.cpp
  common/Backend.cpp
  common/CheckParams.cpp
  common/CheckTables.cpp
  common/Functions.cpp
  common/CheckTokens.cpp
  common/MoveTokens.cpp
  common/Operands.cpp
  common/Overlap.cpp
  common/Plan.cpp
  common/TileMap.cpp
  cuda/Variants.cpp
  reference/Reference.cpp)
target_include_directories(flashrt PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(flashrt PUBLIC flashrt_headers)
target_compile_options(flashrt PRIVATE -Werror=switch)
target_link_options(flashrt PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(flashrt PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR})
flash_export(flashrt Runtime Runtime)
flash_pkg_config(flashrt "Flash's attention kernels")
install(DIRECTORY include/flashrt TYPE INCLUDE COMPONENT Runtime)

find_program(FLASH_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(nvcc_found OFF)
if(FLASH_NVCC)
  execute_process(COMMAND ${FLASH_NVCC} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 13)
    set(nvcc_found ON)
  elseif(NOT DEFINED FLASH_CUDA)
    message(WARNING "The CUDA backend is left out: it needs nvcc 13, and ${FLASH_NVCC} is older")
  endif()
endif()
option(FLASH_CPU "Build the CPU backend; needs Highway and OpenMP" ON)
option(FLASH_CUDA "Build the CUDA backend; needs nvcc 13" ${nvcc_found})

# Each backend adds its own sources to the library.
if(FLASH_CPU)
  target_compile_definitions(flashrt PRIVATE FLASHRT_HAS_CPU)
  add_subdirectory(cpu)
endif()
if(FLASH_CUDA)
  target_compile_definitions(flashrt PRIVATE FLASHRT_HAS_CUDA)
  add_subdirectory(cuda)
endif()

# A library of its own, so that libflashrt needs no MPI.
add_subdirectory(mpi)
