flash_add_library(FlashSupport GraphFile.cpp OutputFiles.cpp)
