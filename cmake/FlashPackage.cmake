# What find_package reads, and the packages that CPack makes. Comes after every target.
include(CMakePackageConfigHelpers)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/Flash)
configure_file(${CMAKE_CURRENT_LIST_DIR}/FlashConfig.cmake.in package/FlashConfig.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/FlashConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${folder} COMPONENT Runtime)
install(EXPORT FlashRuntime NAMESPACE Flash:: DESTINATION ${folder} COMPONENT Runtime)
if(TARGET flashmpi)
  install(EXPORT FlashMPI NAMESPACE Flash:: DESTINATION ${folder} COMPONENT MPI)
endif()
if(FLASH_BUILD_COMPILER)
  install(EXPORT FlashDevelopment NAMESPACE Flash:: DESTINATION ${folder} COMPONENT Development)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/flash)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_NAME flash)
set(CPACK_PACKAGE_CONTACT "The Flash authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Flash, an attention compiler on MLIR")
set(CPACK_PACKAGE_FILE_NAME flash-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)

# One archive holds everything. Debian gets a package for each component, so that a machine which
# only runs attention needs no MLIR.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME flash-runtime)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The attention kernels, with their C header.")

set(CPACK_DEBIAN_MPI_PACKAGE_NAME flash-mpi)
set(CPACK_DEBIAN_MPI_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_MPI_DESCRIPTION "The collectives that spread attention over MPI ranks.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "flash-runtime (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_MPI_PACKAGE_RECOMMENDS openmpi-bin)

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME flash-tools)
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "The commands, and a plugin for mlir-opt.")
set(CPACK_DEBIAN_TOOLS_PACKAGE_DEPENDS "flash-runtime (= ${PROJECT_VERSION}), python3, python3-venv")
set(CPACK_DEBIAN_TOOLS_PACKAGE_SUGGESTS "flash-mpi, mlir-22-tools")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME flash-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The dialect and passes, for other compilers to link.")
# LLVM's CMake files look for the last three.
string(JOIN ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "flash-runtime (= ${PROJECT_VERSION})"
       libmlir-22-dev mlir-22-tools llvm-22-dev clang-tools-22 zlib1g-dev libzstd-dev)

include(CPack)
