cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$FLASH" -DCMAKE_CXX_COMPILER=g++
cmake --build build --parallel 1
build/build-op
sed 's/return %y/%z = "acme.quantize"(%y) {bits = 8} : (!x) -> !x  return %z/' ../graph.mlir >acme.mlir
build/compile acme.mlir
