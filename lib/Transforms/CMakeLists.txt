flash_add_library(FlashTransforms
  Bufferize.cpp
  CacheAppend.cpp
  Decompose.cpp
  DecomposeAttention.cpp
  Emitter.cpp
  Legalize.cpp
  RunTimeChecks.cpp
  Unpad/PackAttention.cpp
  Unpad/PackedBatch.cpp
  Unpad/PackTokenwise.cpp
  Unpad/Plan.cpp
  Unpad/Proofs.cpp
  Unpad/TokenAnalysis.cpp
  Unpad/Unpad.cpp
  LINK FlashAnalysis FlashDialect)
