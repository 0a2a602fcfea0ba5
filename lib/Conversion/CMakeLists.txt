flash_add_library(FlashConversion ParamsWriter.cpp RefuseHostAccess.cpp ToRuntime.cpp LINK FlashTransforms)
