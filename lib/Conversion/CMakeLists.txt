flash_add_library(FlashConversion
  BindFunctions.cpp
  ClassifyBoxes.cpp
  CompileFunctions.cpp
  FunctionFrame.cpp
  ParamsWriter.cpp
  RefuseHostAccess.cpp
  ToCalls.cpp
  ToMpi.cpp
  ToRuntime.cpp
  VectorLog.cpp
  LINK FlashTransforms)
