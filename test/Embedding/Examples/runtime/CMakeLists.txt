cmake_minimum_required(VERSION 3.25)
project(Attend C)

find_package(Flash 0.1 REQUIRED COMPONENTS Runtime)
add_executable(attend attend.c)
target_link_libraries(attend PRIVATE Flash::Runtime)
