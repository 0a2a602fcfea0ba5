cmake_minimum_required(VERSION 3.25)
project(Host CXX)

find_package(Flash 0.1 REQUIRED COMPONENTS Dialect Passes)
add_executable(build-op BuildOp.cpp)
target_link_libraries(build-op PRIVATE Flash::Dialect)
add_executable(compile Compile.cpp)
target_link_libraries(compile PRIVATE Flash::Passes)
