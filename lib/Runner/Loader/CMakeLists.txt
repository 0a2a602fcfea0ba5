# What flashrt.load calls. It exports only its own functions, since it may share a process with other
# copies of MLIR.
add_library(flashloader MODULE Loader.cpp)
target_link_libraries(flashloader PRIVATE FlashRunner FlashSupport)
target_link_options(flashloader PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
flash_use_mlir(flashloader)
set_target_properties(flashloader PROPERTIES DEFINE_SYMBOL "" BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS flashloader DESTINATION ${CMAKE_INSTALL_LIBDIR})
