// RUN: flash-opt %s --flash-decompose --canonicalize | FileCheck %s --implicit-check-not=flash.
// RUN: flash-opt %s --flash-decompose=data-movement-only | FileCheck %s --check-prefix=DATA
// RUN: flash-opt %S/clauses.mlir --flash-decompose --flash-to-runtime -o %t
// RUN: not flash-opt %S/../../Dialect/attention.mlir --flash-decompose 2>&1 | FileCheck %s --check-prefix=BUFFERS

// BUFFERS: error: 'flash.attention' op is on memrefs, and can be decomposed only on tensors

!q = tensor<2x7x4x8xf16>
!k = tensor<2x5x4x8xf16>

// CHECK-LABEL: @sums_in_f32
// CHECK-COUNT-2: arith.extf
// CHECK: iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]
// CHECK-SAME: outs(%{{.*}} : tensor<2x4x7x5xf32>)
// CHECK: arith.cmpi
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.extf
// CHECK: iterator_types = ["parallel", "parallel", "parallel", "reduction", "parallel"]
// CHECK: arith.divf
// CHECK: arith.truncf
// DATA-LABEL: @sums_in_f32
// DATA-NEXT: flash.attention
func.func @sums_in_f32(%q: !q, %k: !k, %v: !k) -> !q {
  %0 = flash.attention %q, %k, %v layout<bshd> mask<causal> : !q, !k, !k -> !q
  return %0 : !q
}

// A single head stays only where attention alone reads it, through a stride of 0.
// DATA-LABEL: @repeats
// DATA-NEXT: flash.repeat_kv
// DATA-NOT: flash.repeat_kv
// DATA: tensor.extract
// DATA-NOT: flash.repeat_kv
// DATA: flash.attention
func.func @repeats(%q: !q, %k: tensor<2x5x1x8xf16>, %v: tensor<2x5x2x8xf16>) -> !q {
  %keys = flash.repeat_kv %k axis 2 times 4 : tensor<2x5x1x8xf16> -> !k
  %values = flash.repeat_kv %v axis 2 times 2 : tensor<2x5x2x8xf16> -> !k
  %0 = flash.attention %q, %keys, %values layout<bshd> : !q, !k, !k -> !q
  return %0 : !q
}
