# Every .mlir and .test file below this folder is a lit test. To run one:
#   lit -v build/test --filter NAME
find_program(FLASH_LIT NAMES lit llvm-lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
if(FLASH_CUDA)
  set(has_cuda True)
else()
  set(has_cuda False)
endif()
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${FLASH_LIT} -sv --show-unsupported ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(Host)
add_subdirectory(Embedding)
