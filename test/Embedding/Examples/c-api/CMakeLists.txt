cmake_minimum_required(VERSION 3.25)
project(Host C CXX)

find_package(Flash 0.1 REQUIRED COMPONENTS CAPI)
add_executable(compile compile.c)
target_link_libraries(compile PRIVATE Flash::CAPI)
add_executable(attributes attributes.c)
target_link_libraries(attributes PRIVATE Flash::CAPI)
