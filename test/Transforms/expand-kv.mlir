// RUN: flash-opt %s --flash-expand-kv --verify-diagnostics -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: flash-run -O0 --seed 1 %s --output %t.0.npy --output %t.1.npy --output %t.2.npy
// RUN: flash-run -O0 --seed 1 %t.mlir --expect %t.0.npy --expect %t.1.npy --expect %t.2.npy

!q = tensor<2x7x6x8xf32>
!two = tensor<2x2x?x8xf32>
!one = tensor<2x?x1x8xf32>

// CHECK-LABEL: @main
// CHECK: %[[K:.*]] = flash.repeat_kv %arg1 axis 1 times 3
// CHECK: %[[V:.*]] = flash.repeat_kv %arg2 axis 1 times 3
// CHECK: flash.attention %arg0, %[[K]], %[[V]]
// CHECK: flash.repeat_kv %arg3 axis 2 times 6
// CHECK: flash.attention %arg0, %arg0, %arg0
func.func @main(%q: !q, %k: !two, %v: !two, %single: !one) -> (!q, !q, !q) {
  %0 = flash.attention %q, %k, %v layout<bshd, bhsd> : !q, !two, !two -> !q
  %1 = flash.attention %q, %single, %single layout<bshd> : !q, !one, !one -> !q
  %2 = flash.attention %q, %q, %q layout<bshd> : !q, !q, !q -> !q
  return %0, %1, %2 : !q, !q, !q
}

// CHECK-LABEL: @dynamic_heads
// CHECK-NEXT: flash.attention
func.func @dynamic_heads(%q: !q, %k: tensor<2x5x?x8xf32>) -> !q {
  // expected-remark@+1 {{key heads are expanded only on tensors with static head counts}}
  %0 = flash.attention %q, %k, %k layout<bshd> : !q, tensor<2x5x?x8xf32>, tensor<2x5x?x8xf32> -> !q
  return %0 : !q
}
