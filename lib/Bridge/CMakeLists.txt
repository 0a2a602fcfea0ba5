# What the Python package loads to run the passes on a framework's graph. It exports one function.
add_library(flashbridge MODULE Bridge.cpp Dialect.cpp Json.cpp)
target_link_libraries(flashbridge PRIVATE FlashRecognition FlashTransforms)
target_link_options(flashbridge PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
flash_use_mlir(flashbridge)
set_target_properties(flashbridge PROPERTIES DEFINE_SYMBOL "")
