# Without MLIR, so that the reader can be fuzzed alone.
add_library(FlashArrays STATIC Array.cpp Npy.cpp)
target_include_directories(FlashArrays SYSTEM PUBLIC "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS}>")
target_include_directories(FlashArrays PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(FlashArrays PUBLIC LLVM)
flash_export(FlashArrays Arrays Development)
