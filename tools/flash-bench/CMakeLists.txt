if(NOT FLASH_CPU)
  return()
endif()

add_executable(flashrt-time TimeKernel.cpp)
target_include_directories(flashrt-time PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(flashrt-time PRIVATE flashrt)
