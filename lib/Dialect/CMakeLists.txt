flash_add_library(FlashDialect
  AttentionOps.cpp
  AttentionShape.cpp
  AttentionVerifier.cpp
  FlashDialect.cpp)
