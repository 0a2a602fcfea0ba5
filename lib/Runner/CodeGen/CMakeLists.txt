flash_add_library(FlashRunner
  AheadOfTime.cpp CHeader.cpp CodeGenerator.cpp Entry.cpp Executable.cpp
  Weights.cpp
  LINK FlashArrays FlashCodeGen FlashPasses flashhost flashrt)
