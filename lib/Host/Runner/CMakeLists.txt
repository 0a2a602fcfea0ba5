flash_add_library(FlashRunner CodeGenerator.cpp Entry.cpp Executable.cpp
                  LINK FlashArrays FlashHostPipeline FlashPipelines flashhost flashrt)
