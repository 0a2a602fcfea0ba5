# The exporter is Python and runs from the source tree; only its launcher goes into the build.
configure_file(flash-export.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/flash-export @ONLY
               FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
                                GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
