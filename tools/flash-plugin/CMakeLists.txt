add_library(FlashPlugin MODULE Plugin.cpp)
target_link_libraries(FlashPlugin PRIVATE FlashPasses)
flash_use_mlir(FlashPlugin)
# A definition of its own would keep the file from using the precompiled header.
set_target_properties(FlashPlugin PROPERTIES PREFIX "" DEFINE_SYMBOL "")
set_source_files_properties(Plugin.cpp PROPERTIES
  COMPILE_DEFINITIONS FLASH_VERSION="${PROJECT_VERSION}")
install(TARGETS FlashPlugin DESTINATION ${CMAKE_INSTALL_LIBDIR})
