# Built on request only, with clang and its sanitizers' run-time libraries:
#   ninja -C build fuzz-npy && build/bin/fuzz-npy -max_total_time=600 FOLDER-OF-SAMPLES
set(arrays ${PROJECT_SOURCE_DIR}/lib/Runner/Arrays)
add_executable(fuzz-npy EXCLUDE_FROM_ALL FuzzNpy.cpp ${arrays}/Array.cpp ${arrays}/Npy.cpp)
target_include_directories(fuzz-npy SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_include_directories(fuzz-npy PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(fuzz-npy PRIVATE -O1 -fsanitize=fuzzer,address,undefined
                       -fno-sanitize-recover=all)
target_link_options(fuzz-npy PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(fuzz-npy PRIVATE LLVM)
