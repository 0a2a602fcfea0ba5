// RUN: flash-opt %s --resolve-shaped-type-result-dims --canonicalize | FileCheck %s

!q = tensor<2x?x4x8xf32>

// CHECK-LABEL: @unused_lse
// CHECK: %[[OUT:[0-9]+]] = flash.attention {{.*}} mask<causal> : {{.*}} -> tensor<?x?x4x8xf32>{{$}}
// CHECK-NEXT: return %[[OUT]]
func.func @unused_lse(%q: !q) -> tensor<?x?x4x8xf32> {
  %0:2 = flash.attention %q, %q, %q layout<bshd> mask<causal>
      : !q, !q, !q -> tensor<?x?x4x8xf32>, tensor<2x4x?xf32>
  return %0#0 : tensor<?x?x4x8xf32>
}

// CHECK-LABEL: @sizes_need_no_attention
// CHECK-DAG: %[[QUERIES:.*]] = tensor.dim %arg0, %c1
// CHECK-DAG: %[[WIDTH:.*]] = tensor.dim %arg1, %c3
// CHECK-NOT: flash.
// CHECK: return %[[QUERIES]], %[[WIDTH]]
func.func @sizes_need_no_attention(%q: !q, %v: tensor<2x?x4x?xf32>) -> (index, index) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %0 = flash.attention %q, %q, %v layout<query = bshd, key = bshd, value = bshd, result = bhsd>
      : !q, !q, tensor<2x?x4x?xf32> -> tensor<2x4x?x?xf32>
  %queries = tensor.dim %0, %c2 : tensor<2x4x?x?xf32>
  %width = tensor.dim %0, %c3 : tensor<2x4x?x?xf32>
  return %queries, %width : index, index
}

// CHECK-LABEL: @writes_stay
// CHECK: flash.attention
func.func @writes_stay(%x: memref<2x4x5x8xf32>, %out: memref<2x4x5x8xf32>) {
  flash.attention %x, %x, %x layout<bhsd> into(%out : memref<2x4x5x8xf32>)
      : memref<2x4x5x8xf32>, memref<2x4x5x8xf32>, memref<2x4x5x8xf32>
  return
}
