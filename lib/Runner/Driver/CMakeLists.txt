flash_add_library(FlashDriver INTERNAL
  Arguments.cpp Compare.cpp Driver.cpp Emit.cpp Folder.cpp Job.cpp Options.cpp
  LINK FlashRunner FlashSupport)

# Loaded only under an MPI launcher.
set_source_files_properties(Job.cpp PROPERTIES
  COMPILE_DEFINITIONS FLASH_MPI_LIBRARY="libflashmpi.so.${PROJECT_VERSION_MAJOR}")
if(TARGET flashmpi)
  add_dependencies(FlashDriver flashmpi)
endif()
