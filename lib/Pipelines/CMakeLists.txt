flash_add_library(FlashPipelines
  InitAll.cpp
  Pipeline.cpp
  LINK FlashConversion FlashHostPipeline FlashRecognition FlashTransforms)
