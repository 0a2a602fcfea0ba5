// A graph's own dequantisation is folded into the op.
// RUN: flash-opt %s --flash-fuse=strict | FileCheck %s
// RUN: flash-opt %s --inline --convert-elementwise-to-linalg --flash-recognize=gradients | FileCheck %s --check-prefix=WIDE
// RUN: flash-run -O0 --seed 1 %s --entry per_token --check
// RUN: flash-run -O0 --seed 1 %s --entry per_head --check
// RUN: flash-run -O0 --seed 1 %s --entry per_channel --check
// RUN: flash-run -O0 --seed 1 %s --entry unsigned --check
// WIDE-COUNT-4: flash.attention {{.*}}xf32>, tensor<{{[0-9x]*}}f32>, tensor<{{[0-9x]*}}f32> ->

!q = tensor<3x2x8xf32>
!rows = tensor<3x5x8xf32>
!i8 = tensor<3x5x8xi8>
!f8 = tensor<3x5x8xf8E4M3FN>

func.func private @attend(%q: !q, %k: !rows, %v: !rows) -> !q {
  %no_scores = arith.constant dense<0.0> : tensor<3x2x5xf32>
  %no_output = arith.constant dense<0.0> : !q
  %empty = tensor.empty() : tensor<3x8x5xf32>
  %kt = linalg.transpose ins(%k : !rows) outs(%empty : tensor<3x8x5xf32>) permutation = [0, 2, 1]
  %s = linalg.batch_matmul ins(%q, %kt : !q, tensor<3x8x5xf32>) outs(%no_scores : tensor<3x2x5xf32>) -> tensor<3x2x5xf32>
  %p = linalg.softmax dimension(2) ins(%s : tensor<3x2x5xf32>) outs(%no_scores : tensor<3x2x5xf32>) -> tensor<3x2x5xf32>
  %y = linalg.batch_matmul ins(%p, %v : tensor<3x2x5xf32>, !rows) outs(%no_output : !q) -> !q
  return %y : !q
}

// CHECK-LABEL: @per_token
// CHECK-NOT: linalg.generic
// CHECK: flash.attention {{.*}} key_scale({{.*}}x5xf32>) value_scale({{.*}}x5xf32>) : {{.*}}xf32>, {{.*}}xi8>, {{.*}}xi8>
func.func @per_token(%q: !q, %k: !i8, %v: !i8, %scales: tensor<3x5xf32>) -> !q {
  %empty = tensor.empty() : !rows
  %wide = linalg.broadcast ins(%scales : tensor<3x5xf32>) outs(%empty : !rows) dimensions = [2]
  %0 = arith.sitofp %k : !i8 to !rows
  %1 = arith.sitofp %v : !i8 to !rows
  %keys = arith.mulf %0, %wide : !rows
  %values = arith.mulf %wide, %1 : !rows
  %y = call @attend(%q, %keys, %values) : (!q, !rows, !rows) -> !q
  return %y : !q
}

// CHECK-LABEL: @per_head
// CHECK: flash.attention
// CHECK-NOT: key_scale
// CHECK-SAME: value_scale({{.*}}x1xf32>) : {{.*}}xf32>, {{.*}}xf8E4M3FN>, {{.*}}xf8E4M3FN>
func.func @per_head(%q: !q, %k: !f8, %v: !f8, %scales: tensor<3xf32>) -> !q {
  %empty = tensor.empty() : !rows
  %wide = linalg.broadcast ins(%scales : tensor<3xf32>) outs(%empty : !rows) dimensions = [1, 2]
  %keys = arith.extf %k : !f8 to !rows
  %1 = arith.extf %v : !f8 to !rows
  %values = arith.divf %1, %wide : !rows
  %y = call @attend(%q, %keys, %values) : (!q, !rows, !rows) -> !q
  return %y : !q
}

// Neither a scale that varies along a row nor unsigned codes are the op's.
// CHECK-LABEL: @per_channel
// CHECK: flash.attention
// CHECK-NOT: i8
// CHECK: return
func.func @per_channel(%q: !q, %k: !i8, %scales: tensor<8xf32>) -> !q {
  %empty = tensor.empty() : !rows
  %wide = linalg.broadcast ins(%scales : tensor<8xf32>) outs(%empty : !rows) dimensions = [0, 1]
  %0 = arith.sitofp %k : !i8 to !rows
  %rows = arith.mulf %0, %wide : !rows
  %y = call @attend(%q, %rows, %rows) : (!q, !rows, !rows) -> !q
  return %y : !q
}

// CHECK-LABEL: @unsigned
// CHECK: flash.attention
// CHECK-NOT: i8
// CHECK: return
func.func @unsigned(%q: !q, %k: !i8) -> !q {
  %rows = arith.uitofp %k : !i8 to !rows
  %y = call @attend(%q, %rows, %rows) : (!q, !rows, !rows) -> !q
  return %y : !q
}
