find_package(Threads REQUIRED)

add_executable(flashrt-conformance
  AddressingTests.cpp
  BadInputTests.cpp
  CacheTests.cpp
  Call.cpp
  Card.cpp
  Case.cpp
  ContractTests.cpp
  DropoutTests.cpp
  FaultTests.cpp
  FormulaTests.cpp
  FunctionTests.cpp
  GradientTests.cpp
  HiddenKeyTests.cpp
  Judge.cpp
  Main.cpp
  Plain.cpp
  PlannerTests.cpp
  RandomTests.cpp
  TableFunctions.cpp
  Tensor.cpp
  TokenTests.cpp)
target_include_directories(flashrt-conformance PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(flashrt-conformance PRIVATE flashrt Threads::Threads ${CMAKE_DL_LIBS})

# These files only list cases, and optimising them would take longer than running them.
set_source_files_properties(
  AddressingTests.cpp BadInputTests.cpp ContractTests.cpp DropoutTests.cpp FaultTests.cpp
  FormulaTests.cpp GradientTests.cpp HiddenKeyTests.cpp Main.cpp PlannerTests.cpp RandomTests.cpp
  CacheTests.cpp FunctionTests.cpp TokenTests.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

add_test(NAME runtime-reference COMMAND flashrt-conformance --device reference)

# The library does not export its planner.
add_executable(flashrt-balance-test Balance.cpp
  ${PROJECT_SOURCE_DIR}/runtime/common/Plan.cpp ${PROJECT_SOURCE_DIR}/runtime/common/TileMap.cpp)
target_include_directories(flashrt-balance-test PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(flashrt-balance-test PRIVATE flashrt_headers)
add_test(NAME runtime-balance COMMAND flashrt-balance-test)

if(FLASH_CPU)
  add_executable(flashrt-example-decode ${PROJECT_SOURCE_DIR}/examples/runtime/decode.c)
  target_link_libraries(flashrt-example-decode PRIVATE flashrt m)
  add_test(NAME runtime-example-decode COMMAND flashrt-example-decode)

  # It loads the library by itself, so as to fork before as well as after.
  add_executable(flashrt-fork-test Fork.cpp)
  target_link_libraries(flashrt-fork-test PRIVATE flashrt_headers flash_openmp ${CMAKE_DL_LIBS})
  add_dependencies(flashrt-fork-test flashrt)
  add_test(NAME runtime-fork COMMAND flashrt-fork-test $<TARGET_FILE:flashrt>)

  add_executable(flashrt-spin-test Spin.cpp ${PROJECT_SOURCE_DIR}/runtime/cpu/Threads.cpp)
  target_include_directories(flashrt-spin-test PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_link_libraries(flashrt-spin-test PRIVATE flash_openmp Threads::Threads)
  add_test(NAME runtime-spin COMMAND flashrt-spin-test)
  set_tests_properties(runtime-spin PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT_MODIFICATION "OMP_WAIT_POLICY=unset:;KMP_BLOCKTIME=unset:")

  add_test(NAME runtime-cpu COMMAND flashrt-conformance --big contract/)
  # An instruction set that the machine lacks is reported as skipped.
  foreach(isa IN ITEMS avx512 avx2 portable)
    add_test(NAME runtime-cpu-${isa} COMMAND flashrt-conformance --big --skip long-sequence)
    set_tests_properties(runtime-cpu-${isa} PROPERTIES
      ENVIRONMENT "FLASHRT_CPU_ISA=${isa};OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77)
  endforeach()
  add_test(NAME runtime-cpu-avx512bf16 COMMAND flashrt-conformance --big bf16 random/ quantized/)
  set_tests_properties(runtime-cpu-avx512bf16 PROPERTIES
    ENVIRONMENT "FLASHRT_CPU_ISA=avx512bf16;OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77)
endif()

option(FLASH_FUZZ_RUNTIME "Build fuzz-runtime; the preset sanitize-runtime has the flags for it" OFF)
if(FLASH_FUZZ_RUNTIME)
  add_executable(fuzz-runtime FuzzRuntime.cpp)
  target_link_libraries(fuzz-runtime PRIVATE flashrt)
  target_link_options(fuzz-runtime PRIVATE -fsanitize=fuzzer)
  foreach(target IN ITEMS flashrt fuzz-runtime)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  add_test(NAME sanitized-fuzz COMMAND fuzz-runtime -seed=1 -runs=5000 -len_control=0 -max_len=512
           -print_funcs=0 -verbosity=0)
  add_test(NAME sanitized-conformance COMMAND flashrt-conformance
           /f32 random/ bad/ planner/ contract/ extreme-integers/)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Not built here, but known to clang-tidy.
  add_library(fuzz-runtime OBJECT EXCLUDE_FROM_ALL FuzzRuntime.cpp)
  target_link_libraries(fuzz-runtime PRIVATE flashrt_headers)
endif()

add_subdirectory(cuda)
