find_package(MPI QUIET COMPONENTS C)
option(FLASH_MPI "Build libflashmpi, for sequence parallelism; needs MPI" ${MPI_C_FOUND})
if(NOT FLASH_MPI)
  return()
endif()
find_package(MPI REQUIRED COMPONENTS C)

add_library(flashmpi SHARED Collectives.cpp)
target_link_libraries(flashmpi PUBLIC flashrt_headers PRIVATE MPI::MPI_C)
target_compile_definitions(flashmpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set_target_properties(flashmpi PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
flash_export(flashmpi MPI MPI)
