flash_add_library(FlashConversion ParamsWriter.cpp ToRuntime.cpp LINK FlashTransforms)
