export PKG_CONFIG_PATH="$FLASH/lib/pkgconfig"
"$FLASH/bin/flash-run" ../graph.mlir --emit model
cc main.c model.o $(pkg-config --libs flashrt) -lm -Wl,-rpath,"$FLASH/lib" -o attend
./attend
ldd attend
pkg-config --libs flashhost
