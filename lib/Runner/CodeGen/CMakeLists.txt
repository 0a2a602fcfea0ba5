flash_add_library(FlashRunner
  AheadOfTime.cpp CHeader.cpp CodeGenerator.cpp Entry.cpp Executable.cpp SelfContained.cpp
  Weights.cpp
  LINK FlashArrays FlashPasses flashhost flashrt)
