cmake_minimum_required(VERSION 3.25)

# With a precompiled header, clang builds a file that uses MLIR several times faster than g++ does.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT CMAKE_CXX_COMPILER
   AND NOT DEFINED ENV{CXX})
  find_program(FLASH_CLANG clang++-22)
  if(FLASH_CLANG)
    set(CMAKE_CXX_COMPILER ${FLASH_CLANG})
  endif()
endif()

project(Flash VERSION 0.1.0 LANGUAGES C CXX)

option(FLASH_BUILD_COMPILER "Build the dialect and the passes; needs MLIR 22" ON)
option(FLASH_BUILD_TOOLS "Build the commands, and the plugin for mlir-opt" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
cmake_dependent_option(FLASH_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} FLASH_BUILD_TOOLS OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(FlashDefaults)
include(FlashInstall)
if(FLASH_BUILD_TESTS)
  enable_testing()
endif()

# Each part joins the build once its folder exists.
function(flash_add_parts)
  foreach(part IN LISTS ARGN)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
      add_subdirectory(${PROJECT_SOURCE_DIR}/${part} ${PROJECT_BINARY_DIR}/${part})
    endif()
  endforeach()
endfunction()

flash_add_parts(runtime python)
if(FLASH_BUILD_TOOLS)
  flash_add_parts(tools/flash-sim tools/flash-bench)
endif()
if(FLASH_BUILD_TESTS)
  flash_add_parts(test/Runtime test/Python test/Simulator)
endif()

if(FLASH_BUILD_COMPILER)
  include(FlashMLIR)
  flash_add_parts(include/flash lib)
  if(FLASH_BUILD_TOOLS)
    flash_add_parts(tools/flash-opt tools/flash-run tools/flash-export tools/flash-lsp-server
                    tools/flash-plugin)
  endif()
  if(FLASH_BUILD_TESTS)
    flash_add_parts(test)
  endif()
endif()

include(FlashPackage)
