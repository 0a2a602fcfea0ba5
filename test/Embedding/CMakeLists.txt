flash_add_tool(flash-every-pass EveryPass.cpp NO_INSTALL LINK FlashPasses)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
set(environment FLASH_BUILD=${PROJECT_BINARY_DIR} FLASH_CXX=${CMAKE_CXX_COMPILER}
    FLASH_FILECHECK=${LLVM_TOOLS_BINARY_DIR}/FileCheck)

set(routes find-package fetch-content headers runtime exports)
if(FLASH_BUILD_RUNNER)
  list(APPEND routes tools no-way-back plugin c-api ahead-of-time packages)
endif()
foreach(route IN LISTS routes)
  string(REPLACE "-" "_" test test_${route})
  add_test(NAME embedding-${route}
           COMMAND ${Python3_EXECUTABLE} -B -m unittest test_routes.Routes.${test}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(embedding-${route} PROPERTIES ENVIRONMENT "${environment}")
  if(route MATCHES "^(find-package|fetch-content|packages)$")
    set_tests_properties(embedding-${route} PROPERTIES LABELS slow)
  endif()
endforeach()
