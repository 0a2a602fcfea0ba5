target_sources(flashrt-conformance PRIVATE CudaTests.cpp)
set_source_files_properties(CudaTests.cpp TARGET_DIRECTORY flashrt-conformance
  PROPERTIES COMPILE_OPTIONS -O0)

# Each is a class in one of these scripts, which says why it skips any, unless FLASH_REQUIRE_CUDA is 1.
foreach(check Sm75 Sm80 Sm86 Sm90 Training Caches LaterCards Counts Dispatch GpuCheck MachineCode)
  set(script $<IF:$<STREQUAL:${check},MachineCode>,check_machine_code.py,check_kernels.py>)
  add_test(NAME cuda-${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${check})
  set_tests_properties(cuda-${check} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "FLASH_BUILD=${PROJECT_BINARY_DIR};FLASH_BUILT_CUDA=$<BOOL:${FLASH_CUDA}>")
endforeach()
