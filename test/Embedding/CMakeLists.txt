flash_add_tool(flash-every-pass EveryPass.cpp NO_INSTALL LINK FlashPipelines)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
set(environment FLASH_BUILD=${PROJECT_BINARY_DIR} FLASH_CXX=${CMAKE_CXX_COMPILER}
    FLASH_FILECHECK=${LLVM_TOOLS_BINARY_DIR}/FileCheck)

foreach(route IN ITEMS tools no-way-back find-package fetch-content plugin c-api ahead-of-time
                       runtime exports packages)
  string(REPLACE "-" "_" test test_${route})
  add_test(NAME embedding-${route}
           COMMAND ${Python3_EXECUTABLE} -B -m unittest test_routes.Routes.${test}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(embedding-${route} PROPERTIES ENVIRONMENT "${environment}")
endforeach()
