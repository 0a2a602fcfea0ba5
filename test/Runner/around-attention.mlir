// Attention reads slices of an argument where they lie, and writes straight into the result.

// RUN: flash-opt %s --flash-pipeline | FileCheck %s --implicit-check-not=llvm.call
// CHECK:     llvm.call @flash_host_alloc
// CHECK:     llvm.call @flashrt_attention_forward
// CHECK-DAG: llvm.call @flashrt_last_error
// CHECK-DAG: llvm.call @flash_host_fail

// RUN: flash-run %s -O0 --seed 1 --check

// Options do not reach the reference: only one of the two compilations calls the runtime.
// RUN: flash-run %s -O0 --seed 1 --check --pipeline-options fuse=true \
// RUN:   --mlir-print-ir-after=flash-host-to-llvm 2>&1 | grep 'call @flashrt_attention' | count 1

!heads = tensor<2x9x4x8xf32>

func.func @main(%qkv: tensor<2x9x96xf32>) -> tensor<2x9x32xf32> {
  %split = tensor.expand_shape %qkv [[0], [1], [2, 3]] output_shape [2, 9, 12, 8]
      : tensor<2x9x96xf32> into tensor<2x9x12x8xf32>
  %q = tensor.extract_slice %split[0, 0, 0, 0] [2, 9, 4, 8] [1, 1, 1, 1] : tensor<2x9x12x8xf32> to !heads
  %k = tensor.extract_slice %split[0, 0, 4, 0] [2, 9, 4, 8] [1, 1, 1, 1] : tensor<2x9x12x8xf32> to !heads
  %v = tensor.extract_slice %split[0, 0, 8, 0] [2, 9, 4, 8] [1, 1, 1, 1] : tensor<2x9x12x8xf32> to !heads
  %out = flash.attention %q, %k, %v layout<bshd> : !heads, !heads, !heads -> !heads
  %merged = tensor.collapse_shape %out [[0], [1], [2, 3]] : !heads into tensor<2x9x32xf32>
  return %merged : tensor<2x9x32xf32>
}
