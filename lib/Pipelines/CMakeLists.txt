flash_add_library(FlashPipelines
  InitAll.cpp
  LINK FlashConversion FlashTransforms)
