flash_add_library(FlashPipelines
  Dialects.cpp
  Import.cpp
  InitAll.cpp
  Pipeline.cpp
  LINK FlashConversion FlashRecognition FlashTransforms)

# The one name under which a host gets every pass and pipeline.
add_library(FlashPasses INTERFACE)
target_link_libraries(FlashPasses INTERFACE FlashPipelines)
flash_export(FlashPasses Passes Development)
