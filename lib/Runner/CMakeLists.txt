# The CPU runner: all that compiles and runs the rest of a graph. It depends on the core, and the
# core knows it only as the table in flash/Pipelines/Lowering.h.
add_subdirectory(Arrays)
add_subdirectory(Library)
add_subdirectory(Transforms)
add_subdirectory(CodeGen)
add_subdirectory(Driver)
add_subdirectory(Loader)

# Installs flash/Runner/NAME. It is flash/Host/NAME too, with any further headers that are listed.
function(flash_runner_header name component)
  list(TRANSFORM ARGN REPLACE .+ "#include \"\\0\"\n")
  string(JOIN "" further ${ARGN})
  set(alias ${PROJECT_BINARY_DIR}/include/flash/Host/${name})
  file(CONFIGURE OUTPUT ${alias} CONTENT "#include \"flash/Runner/${name}\"\n${further}")
  install(FILES ${alias} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/flash/Host COMPONENT ${component})
  install(FILES ${PROJECT_SOURCE_DIR}/include/flash/Runner/${name}
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/flash/Runner COMPONENT ${component})
endfunction()

flash_runner_header(flashhost.h Runtime)
flash_runner_header(Array.h Development)
flash_runner_header(Executable.h Development)
flash_runner_header(Pipeline.h Development flash/InitAll.h flash/Pipelines/Pipeline.h)
