if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

# The stand-in has a folder of its own, so that only the launcher ever puts it on a library path.
set(driver_dir lib/flash-sim)

add_library(flash-sim-driver SHARED
  driver/Device.cpp
  driver/Kernel.cpp
  driver/Memory.cpp
  driver/Statistics.cpp
  driver/Stream.cpp
  driver/TensorMap.cpp
  instructions/AsyncCopy.cpp
  instructions/Barrier.cpp
  instructions/Collective.cpp
  instructions/Compare.cpp
  instructions/Convert.cpp
  instructions/Decoder.cpp
  instructions/Float.cpp
  instructions/Integer.cpp
  instructions/Kernel.cpp
  instructions/LoadStore.cpp
  instructions/Matrix.cpp
  instructions/Mbarrier.cpp
  instructions/Memory.cpp
  instructions/Move.cpp
  instructions/Slots.cpp
  instructions/TensorCopy.cpp
  instructions/Wgmma.cpp
  machine/Block.cpp
  machine/GlobalMemory.cpp
  machine/SharedMemory.cpp
  machine/Warp.cpp
  ptx/Image.cpp
  ptx/Parser.cpp)
set_target_properties(flash-sim-driver PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${driver_dir}
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(flash-sim-driver PRIVATE .)
# A fused multiply-add is one that the PTX asks for. The other two flags let lane loops vectorise.
target_compile_options(flash-sim-driver PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
# Queued work and statistics outlive a dlclose.
target_link_options(flash-sim-driver PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic)
target_link_libraries(flash-sim-driver PRIVATE ${CMAKE_DL_LIBS})

# Unlike the runtime, the simulator runs where it is built, so it uses that machine's vectors.
if(NOT DEFINED FLASH_SIM_ISA)
  include(CheckCXXSourceRuns)
  set(isa "")
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
    foreach(level_and_feature "v3;avx2" "v4;avx512vl")
      list(GET level_and_feature 0 level)
      list(GET level_and_feature 1 feature)
      check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"${feature}\"); }"
                            FLASH_SIM_HAS_${feature})
      if(FLASH_SIM_HAS_${feature})
        set(isa x86-64-${level})
      endif()
    endforeach()
  endif()
  set(FLASH_SIM_ISA "${isa}" CACHE STRING "The simulator's -march; empty for the compiler's default")
endif()
if(FLASH_SIM_ISA)
  target_compile_options(flash-sim-driver PRIVATE -march=${FLASH_SIM_ISA})
endif()
if(FLASH_SIM_ISA STREQUAL "x86-64-v4")
  target_compile_options(flash-sim-driver PRIVATE -mprefer-vector-width=512)
endif()

add_executable(flash-sim flash-sim.cpp)
target_compile_definitions(flash-sim PRIVATE FLASH_SIM_DRIVER_DIR="../${driver_dir}"
                                             FLASH_VERSION="${PROJECT_VERSION}")
if(FLASH_SIM_ISA MATCHES ^x86-64-v)
  target_compile_definitions(flash-sim PRIVATE FLASH_SIM_ISA="${FLASH_SIM_ISA}")
endif()
add_dependencies(flash-sim flash-sim-driver)

install(TARGETS flash-sim)
cmake_path(SET installed_driver_dir NORMALIZE ${CMAKE_INSTALL_BINDIR}/../${driver_dir})
install(TARGETS flash-sim-driver DESTINATION ${installed_driver_dir})
