flash_add_library(FlashSupport CommandLine.cpp GraphFile.cpp OutputFiles.cpp WeightsFile.cpp)
set_source_files_properties(CommandLine.cpp PROPERTIES
  COMPILE_DEFINITIONS FLASH_VERSION="${PROJECT_VERSION}")
