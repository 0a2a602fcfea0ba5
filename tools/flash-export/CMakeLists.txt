# The exporter is Python and runs from the source tree; only its launcher goes into the build.
set(package_parent ${PROJECT_SOURCE_DIR}/python)
configure_file(flash-export.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/flash-export @ONLY
               FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
                                GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# The installed launcher finds the package from its own place, and the package its requirements.
set(folder ${CMAKE_INSTALL_DATADIR}/flash)
file(RELATIVE_PATH package_parent ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_DATADIR}/flash/python)
configure_file(flash-export.in flash-export @ONLY)
install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/flash-export TYPE BIN)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/flash_export DESTINATION ${folder}/python
        PATTERN __pycache__ EXCLUDE)
install(FILES requirements.txt DESTINATION ${folder}/tools/flash-export)
