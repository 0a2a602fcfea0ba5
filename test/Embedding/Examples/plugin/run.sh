mlir-opt-22 ../graph.mlir \
    --load-dialect-plugin="$FLASH/lib/FlashPlugin.so" \
    --load-pass-plugin="$FLASH/lib/FlashPlugin.so" \
    --pass-pipeline='builtin.module(flash-fuse)' -o fused.mlir
cat fused.mlir
mlir-opt-22 fused.mlir \
    --load-dialect-plugin="$FLASH/lib/FlashPlugin.so" \
    --load-pass-plugin="$FLASH/lib/FlashPlugin.so" \
    --pass-pipeline='builtin.module(flash-pipeline{target=cpu})'
