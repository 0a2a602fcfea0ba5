flash_add_library(FlashCodeGen ExpandMath.cpp Machine.cpp SelfContained.cpp)
