cmake_minimum_required(VERSION 3.25)
project(Host C CXX)

include(FetchContent)
FetchContent_Declare(Flash GIT_REPOSITORY ${FLASH_URL} GIT_TAG main)
FetchContent_MakeAvailable(Flash)

add_executable(attend ../runtime/attend.c)
target_link_libraries(attend PRIVATE Flash::Runtime)
add_executable(build-op ../find-package/BuildOp.cpp)
target_link_libraries(build-op PRIVATE Flash::Dialect)
add_executable(compile ../find-package/Compile.cpp)
target_link_libraries(compile PRIVATE Flash::Passes)
