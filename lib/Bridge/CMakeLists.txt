# What the Python package loads to run the passes on a framework's graph. It exports two functions,
# and holds its own MLIR, so that it can share a process with those of Triton, JAX and torch-mlir.
add_library(flashbridge MODULE Bridge.cpp Dialect.cpp Functions.cpp Json.cpp)
target_link_libraries(flashbridge PRIVATE FlashCodeGen FlashConversion FlashRecognition FlashTransforms)
target_link_options(flashbridge PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
  LINKER:--gc-sections)
flash_use_mlir(flashbridge)
set_target_properties(flashbridge PROPERTIES DEFINE_SYMBOL "" FLASH_STATIC_MLIR ON)
