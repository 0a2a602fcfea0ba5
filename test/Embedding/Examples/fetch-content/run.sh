# To be quick, this leaves out the fast kernels.
cmake -S . -B build -G Ninja -DFLASH_URL="$FLASH_URL" -DFLASH_CPU=OFF -DFLASH_CUDA=OFF
cmake --build build --parallel 2 --target attend build-op compile
build/attend
build/build-op
build/compile ../graph.mlir
