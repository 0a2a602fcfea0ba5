flash_add_library(FlashCodeGen ExpandMath.cpp Float8.cpp Machine.cpp Ptx.cpp SelfContained.cpp
  LINK FlashDialect)
