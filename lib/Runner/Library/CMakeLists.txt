include(FlashHighway)
include(FlashOpenMP)
find_library(FLASH_DNNL dnnl REQUIRED)

add_library(flashhost SHARED Calls.cpp FewRows.cpp Memory.cpp Products.cpp
            ${PROJECT_SOURCE_DIR}/runtime/cpu/Threads.cpp)
target_include_directories(flashhost PRIVATE . ${PROJECT_SOURCE_DIR}/runtime)
target_include_directories(flashhost PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>")
# Our OpenMP library comes first, so that oneDNN binds to it too and there is one pool of threads.
target_link_libraries(flashhost PRIVATE flashrt_headers flash_highway flash_openmp ${FLASH_DNNL})
set_target_properties(flashhost PROPERTIES CXX_VISIBILITY_PRESET hidden
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
flash_export(flashhost HostRuntime Runtime)
flash_pkg_config(flashhost "What graphs compiled by Flash call, besides attention" REQUIRES flashrt)
