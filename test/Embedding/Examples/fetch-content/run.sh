# To be quick, this leaves out the fast kernels and the CPU runner. It configures `compile`
# but does not build it, since the passes are built by the same rules as the dialect.
cmake -S . -B build -G Ninja -DFLASH_URL="$FLASH_URL" -DFLASH_CPU=OFF -DFLASH_CUDA=OFF \
    -DFLASH_BUILD_RUNNER=OFF
cmake --build build --parallel 2 --target attend build-op
build/attend
build/build-op
