flash_add_library(FlashConversion
  ParamsWriter.cpp
  RefuseHostAccess.cpp
  ToCalls.cpp
  ToMpi.cpp
  ToRuntime.cpp
  LINK FlashTransforms)
