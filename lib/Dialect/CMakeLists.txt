flash_add_library(FlashDialect
  AttentionOps.cpp
  AttentionShape.cpp
  AttentionVerifier.cpp
  DataOps.cpp
  FlashDialect.cpp)
