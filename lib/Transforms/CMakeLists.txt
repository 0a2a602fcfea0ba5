flash_add_library(FlashTransforms
  Bufferize.cpp
  CacheAppend.cpp
  Decompose.cpp
  DecomposeAttention.cpp
  Emitter.cpp
  Legalize.cpp
  RunTimeChecks.cpp
  LINK FlashDialect)
