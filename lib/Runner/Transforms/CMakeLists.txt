flash_tablegen(Passes.td Passes.h.inc "-gen-pass-decls")
flash_add_library(FlashRunnerPasses
  Bodies.cpp Bufferize.cpp CheckLimits.cpp ExpandMath.cpp FreeLocalBuffers.cpp FuseElementwise.cpp
  InsertChecks.cpp Kernels.cpp LoopNest.cpp LowerToLLVM.cpp OutlineKernels.cpp Pipeline.cpp
  PrepareBuffers.cpp ResolveViews.cpp ShortSums.cpp SplitBlocks.cpp
  LINK FlashCodeGen)
target_include_directories(FlashRunnerPasses SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Whoever links every pass gets these too. The core refers to them only weakly, and that alone would
# take nothing from the archive.
target_link_libraries(FlashPipelines INTERFACE FlashRunnerPasses)
target_link_options(FlashRunnerPasses INTERFACE LINKER:--undefined=flash_lowering)
