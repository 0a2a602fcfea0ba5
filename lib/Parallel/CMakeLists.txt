flash_add_library(FlashParallel
  Ranks.cpp
  SequenceParallel.cpp
  Slicer.cpp
  SpreadAttention.cpp
  Tokenwise.cpp
  ToMpi.cpp
  LINK FlashTransforms)
