target_sources(flashrt PRIVATE CpuBackend.cpp)
