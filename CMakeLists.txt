cmake_minimum_required(VERSION 3.25)
project(Flash VERSION 0.1.0 LANGUAGES C CXX)

option(FLASH_BUILD_COMPILER "Build the dialect, passes and tools; needs MLIR 22" ON)
option(FLASH_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(FlashDefaults)
if(FLASH_BUILD_TESTS)
  enable_testing()
endif()

# Each part joins the build once its folder exists.
function(flash_add_parts)
  foreach(part IN LISTS ARGN)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
      add_subdirectory(${part})
    endif()
  endforeach()
endfunction()

flash_add_parts(runtime tools/flash-sim tools/flash-bench)
if(FLASH_BUILD_TESTS)
  flash_add_parts(test/Runtime test/Simulator)
endif()

if(FLASH_BUILD_COMPILER)
  include(FlashMLIR)
  flash_add_parts(include/flash lib tools/flash-opt tools/flash-run tools/flash-export)
  if(FLASH_BUILD_TESTS)
    flash_add_parts(test)
  endif()
endif()
