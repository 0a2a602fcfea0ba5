# The libraries of the wheel, which pip puts beside the modules. A wheel holds no links, so each is one
# file there.
if(NOT SKBUILD)
  return()
endif()

# A build tree's search path is padded with empty entries, which mean the working directory.
set_target_properties(flashrt PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
install(PROGRAMS $<TARGET_FILE:flashrt> DESTINATION flashrt RENAME libflashrt.so COMPONENT python)
add_custom_target(flash-wheel)
add_dependencies(flash-wheel flashrt)

find_path(MLIR_DIR MLIRConfig.cmake HINTS /usr/lib/llvm-22/lib/cmake/mlir NO_DEFAULT_PATH)
set(FLASH_BRIDGE ON CACHE STRING "ON to build the compiler, OFF, or a libflashbridge.so to take")
set(has_runner OFF)
if(NOT FLASH_BRIDGE)
  return()
elseif(IS_ABSOLUTE ${FLASH_BRIDGE})
  cmake_path(GET FLASH_BRIDGE PARENT_PATH built)
  if(EXISTS ${built}/libflashloader.so)
    set(has_runner ON)
  endif()
elseif(MLIR_DIR)
  # This is a build of its own, because the kernels want g++, whose OpenMP is PyTorch's too, and clang
  # builds the compiler several times faster.
  include(ExternalProject)
  find_program(FLASH_BRIDGE_CXX NAMES clang++-22 ${CMAKE_CXX_COMPILER} REQUIRED)
  file(GLOB clang_openmp /usr/lib/llvm-*/lib/clang/*/include/omp.h)
  if(FLASH_DNNL AND (clang_openmp OR NOT FLASH_BRIDGE_CXX MATCHES clang))
    set(has_runner ON)
    set(loader flashloader)
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/compiler)
  ExternalProject_Add(flash-compiler SOURCE_DIR ${PROJECT_SOURCE_DIR} BINARY_DIR ${folder}
    CMAKE_ARGS -DCMAKE_CXX_COMPILER=${FLASH_BRIDGE_CXX} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
               -DMLIR_DIR=${MLIR_DIR} -DFLASH_BUILD_TOOLS=OFF -DFLASH_BUILD_RUNNER=${has_runner}
               -DFLASH_CPU=OFF -DFLASH_CUDA=OFF
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target flashbridge ${loader}
    INSTALL_COMMAND "")
  add_dependencies(flash-wheel flash-compiler)
  set(built ${folder}/lib)
else()
  message(WARNING "MLIR 22 was not found, so the package has the kernels but not the compiler. "
                  "On Debian, tools/scripts/build installs it.")
  return()
endif()

set(libraries libflashbridge.so)
if(has_runner)
  list(APPEND libraries libflashloader.so)
  # Built here, so that it shares the kernels' threads.
  add_subdirectory(${PROJECT_SOURCE_DIR}/lib/Runner/Library runner)
  set_target_properties(flashhost PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(PROGRAMS $<TARGET_FILE:flashhost> DESTINATION flashrt RENAME libflashhost.so COMPONENT python)
  add_dependencies(flash-wheel flashhost)
endif()
foreach(name IN LISTS libraries)
  add_custom_command(TARGET flash-wheel POST_BUILD COMMAND ${CMAKE_STRIP} ${built}/${name} -o ${name})
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION flashrt COMPONENT python)
endforeach()
install(FILES /usr/share/doc/libmlir-22-dev/copyright DESTINATION flashrt RENAME LLVM-copyright
        COMPONENT python OPTIONAL)
