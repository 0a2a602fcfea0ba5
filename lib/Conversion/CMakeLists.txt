flash_add_library(FlashConversion
  BindFunctions.cpp
  ClassifyBoxes.cpp
  CompileFunctions.cpp
  FunctionCompiler.cpp
  FunctionFrame.cpp
  ParamsWriter.cpp
  PtxFunctions.cpp
  RefuseHostAccess.cpp
  ToCalls.cpp
  ToMpi.cpp
  ToRuntime.cpp
  VectorLog.cpp
  LINK FlashCodeGen FlashTransforms)
