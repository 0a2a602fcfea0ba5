flash_tablegen(HostPasses.td HostPasses.h.inc "-gen-pass-decls")
flash_add_library(FlashHostPipeline
  Bodies.cpp Bufferize.cpp CheckLimits.cpp Dialects.cpp ExpandMath.cpp FreeLocalBuffers.cpp
  FuseElementwise.cpp Import.cpp InsertChecks.cpp Kernels.cpp LoopNest.cpp LowerToLLVM.cpp
  OutlineKernels.cpp Pipeline.cpp PrepareBuffers.cpp ResolveViews.cpp ShortSums.cpp
  SplitBlocks.cpp)
target_include_directories(FlashHostPipeline SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
