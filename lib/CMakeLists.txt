flash_add_parts(lib/Dialect lib/Analysis lib/Recognition lib/Transforms lib/Parallel lib/Conversion lib/Pipelines lib/Host)
add_subdirectory(CAPI)
