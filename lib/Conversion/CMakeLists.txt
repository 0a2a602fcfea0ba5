flash_add_library(FlashConversion
  BindFunctions.cpp
  ClassifyBoxes.cpp
  CompileFunctions.cpp
  FunctionCompiler.cpp
  FunctionFrame.cpp
  InlineMath.cpp
  ParamsWriter.cpp
  PtxFunctions.cpp
  RefuseHostAccess.cpp
  ToCalls.cpp
  ToMpi.cpp
  ToRuntime.cpp
  LINK FlashCodeGen FlashTransforms)
