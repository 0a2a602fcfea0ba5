flash_add_library(FlashPipelines
  InitAll.cpp
  Pipeline.cpp
  LINK FlashConversion FlashHostPipeline FlashParallel FlashRecognition FlashTransforms)

# The one name under which a host gets every pass and pipeline.
add_library(FlashPasses INTERFACE)
target_link_libraries(FlashPasses INTERFACE FlashPipelines)
flash_export(FlashPasses Passes Development)
