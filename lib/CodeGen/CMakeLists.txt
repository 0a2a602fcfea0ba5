flash_add_library(FlashCodeGen ExpandMath.cpp Machine.cpp Ptx.cpp SelfContained.cpp)
