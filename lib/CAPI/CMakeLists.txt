# libMLIR leaves out the C API, so this library carries its core: a host in another language loads
# one file. Naming the archive's file keeps the rest of MLIR from being linked in a second time.
add_library(FlashCAPI SHARED Dialect.cpp Passes.cpp)
target_link_libraries(FlashCAPI PRIVATE FlashPasses
  -Wl,--whole-archive $<TARGET_FILE:MLIRCAPIIR> -Wl,--no-whole-archive)
flash_use_mlir(FlashCAPI)
target_include_directories(FlashCAPI INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${MLIR_INCLUDE_DIRS}>")
set_target_properties(FlashCAPI PROPERTIES DEFINE_SYMBOL ""
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
flash_export(FlashCAPI CAPI Development)
