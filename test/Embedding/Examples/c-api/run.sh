cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$FLASH"
cmake --build build --parallel 1
build/compile "$(cat ../graph.mlir)"
build/attributes 2>&1
