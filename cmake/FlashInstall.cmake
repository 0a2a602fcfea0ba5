# How a part joins the installed tree. The components are:
#   Runtime      the libraries that compiled programs call, which need no MLIR
#   MPI          the one of those that needs MPI
#   Tools        the commands, and the plugin for mlir-opt
#   Development  the compiler's libraries and headers
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME Tools)

# Our libraries are found relative to their users, so the tree can be moved. MLIR's stay put.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE bin_to_lib)
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/${bin_to_lib})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Installs a library as part of a component other than Tools, and names it Flash::NAME both for
# find_package and for add_subdirectory.
function(flash_export target name component)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  add_library(Flash::${name} ALIAS ${target})
  install(TARGETS ${target} EXPORT Flash${component} COMPONENT ${component}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

# Installs LIBRARY.pc, which finds the tree from its own place in it.
function(flash_pkg_config library description)
  cmake_parse_arguments(arg "" REQUIRES "" ${ARGN})
  set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${folder}
             OUTPUT_VARIABLE to_includes)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${library}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT Runtime)
endfunction()
