// A product does the fill or copy that starts its destination, unless something between the two
// uses that buffer. Calls of the runtime do, although they name no memref.

// RUN: flash-run %s -O0 --seed 1 --check --entry read_between
// RUN: flash-run %s -O0 --seed 1 --check --entry written_between

// Checks of dynamic sizes lie between, and do not stand in the way.
// RUN: flash-opt %s --flash-pipeline | FileCheck %s
// CHECK-LABEL: llvm.func @checked_between
// CHECK:       llvm.call @flash_kernel
// CHECK-NOT:   llvm.call @flash_kernel
// CHECK:       llvm.return

!heads = tensor<1x4x8x8xf32>
!weights = tensor<8x8xf32>
#left = affine_map<(b, h, i, j, k) -> (b, h, i, k)>
#right = affine_map<(b, h, i, j, k) -> (k, j)>
#result = affine_map<(b, h, i, j, k) -> (b, h, i, j)>

func.func @read_between(%x: tensor<1x8x4x8xf32>, %k: !heads, %v: !heads, %w: !weights) -> !heads {
  %empty = tensor.empty() : !heads
  %q = linalg.transpose ins(%x : tensor<1x8x4x8xf32>) outs(%empty : !heads) permutation = [0, 2, 1, 3]
  %out = flash.attention %q, %k, %v layout<bhsd> : !heads, !heads, !heads -> !heads
  %y = linalg.contract indexing_maps = [#left, #right, #result]
      ins(%out, %w : !heads, !weights) outs(%q : !heads) -> !heads
  return %y : !heads
}

func.func @written_between(%q: !heads, %k: !heads, %v: !heads, %w: !weights) -> !heads {
  %zeros = arith.constant dense<0.0> : !heads
  %out = flash.attention %q, %k, %v layout<bhsd> into(%zeros : !heads) : !heads, !heads, !heads -> !heads
  %y = linalg.contract indexing_maps = [#left, #right, #result]
      ins(%q, %w : !heads, !weights) outs(%out : !heads) -> !heads
  return %y : !heads
}

func.func @checked_between(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> !weights {
  %zeros = arith.constant dense<0.0> : !weights
  %y = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros : !weights) -> !weights
  return %y : !weights
}
