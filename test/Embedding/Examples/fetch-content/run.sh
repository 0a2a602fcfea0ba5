# To be quick, this leaves out the fast kernels, and only configures the user of the passes.
cmake -S . -B build -G Ninja -DFLASH_URL="$FLASH_URL" -DFLASH_CPU=OFF -DFLASH_CUDA=OFF
cmake --build build --parallel 1 --target attend build-op
build/attend
build/build-op
