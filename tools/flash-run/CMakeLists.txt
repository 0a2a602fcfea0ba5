flash_add_tool(flash-run flash-run.cpp Files.cpp Job.cpp LINK FlashGraphFile FlashRunner)

# Loaded only under mpirun.
set_source_files_properties(Job.cpp PROPERTIES
  COMPILE_DEFINITIONS FLASH_MPI_LIBRARY="libflashmpi.so.${PROJECT_VERSION_MAJOR}")
if(TARGET flashmpi)
  add_dependencies(flash-run flashmpi)
endif()
