"$FLASH/bin/flash-opt" ../graph.mlir --flash-fuse
"$FLASH/bin/flash-run" ../graph.mlir --check
"$FLASH/bin/flash-sim" --arch sm_80 -- python3 -c "import ctypes; print('cuInit', ctypes.CDLL('libcuda.so.1').cuInit(0))"
"$FLASH/bin/flash-export" --help
"$FLASH/bin/flash-lsp-server" --help
