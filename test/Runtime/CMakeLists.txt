find_package(Threads REQUIRED)

add_executable(flashrt-conformance
  AddressingTests.cpp
  BadInputTests.cpp
  Call.cpp
  Card.cpp
  Case.cpp
  ContractTests.cpp
  DropoutTests.cpp
  FaultTests.cpp
  FormulaTests.cpp
  GradientTests.cpp
  Judge.cpp
  Main.cpp
  Plain.cpp
  PlannerTests.cpp
  RandomTests.cpp
  Tensor.cpp)
target_include_directories(flashrt-conformance PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(flashrt-conformance PRIVATE flashrt Threads::Threads ${CMAKE_DL_LIBS})

# These files only list cases, and optimising them would take longer than running them.
set_source_files_properties(
  AddressingTests.cpp BadInputTests.cpp ContractTests.cpp DropoutTests.cpp FaultTests.cpp
  FormulaTests.cpp GradientTests.cpp Main.cpp PlannerTests.cpp RandomTests.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

add_test(NAME runtime-reference COMMAND flashrt-conformance --device reference)

if(FLASH_CPU)
  add_executable(flashrt-example-decode ${PROJECT_SOURCE_DIR}/examples/runtime/decode.c)
  target_link_libraries(flashrt-example-decode PRIVATE flashrt m)
  add_test(NAME runtime-example-decode COMMAND flashrt-example-decode)

  add_test(NAME runtime-cpu COMMAND flashrt-conformance --big contract/)
  # An instruction set that the machine lacks is reported as skipped.
  foreach(isa IN ITEMS avx512 avx2 portable)
    add_test(NAME runtime-cpu-${isa} COMMAND flashrt-conformance --big --skip long-sequence)
    set_tests_properties(runtime-cpu-${isa} PROPERTIES
      ENVIRONMENT "FLASHRT_CPU_ISA=${isa};OMP_WAIT_POLICY=passive" SKIP_RETURN_CODE 77)
  endforeach()
endif()

add_subdirectory(cuda)
