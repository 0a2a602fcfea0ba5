export PKG_CONFIG_PATH="$FLASH/lib/pkgconfig"
cc attend.c $(pkg-config --cflags --libs flashrt) -Wl,-rpath,"$FLASH/lib" -o attend
./attend

cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$FLASH" -DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON
cmake --build build
build/attend
