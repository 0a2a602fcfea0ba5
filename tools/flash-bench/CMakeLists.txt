if(NOT FLASH_CPU)
  return()
endif()

add_executable(flashrt-time TimeKernel.cpp)
target_include_directories(flashrt-time PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(flashrt-time PRIVATE flashrt)

# The rest is Python, like the peers, and runs from the source tree.
configure_file(flash-bench.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/flash-bench @ONLY
               FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
                                GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

if(FLASH_BUILD_TESTS)
  add_test(NAME flash-bench COMMAND python3 ${PROJECT_SOURCE_DIR}/test/Runtime/test_flash_bench.py)
  set_tests_properties(flash-bench PROPERTIES
    ENVIRONMENT FLASH_BENCH=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/flash-bench)
endif()
