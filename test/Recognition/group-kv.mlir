// RUN: flash-opt %s --flash-group-kv --canonicalize | FileCheck %s
// RUN: flash-run %s -O0 --check --entry repeated
// RUN: flash-run %s -O0 --check --entry single
// RUN: flash-run %s -O0 --check --entry tiled
// RUN: flash-run %s -O0 --check --entry only_keys
// RUN: flash-run %s -O0 --check --entry expanded

!q = tensor<2x6x5x8xf32>
!kv = tensor<2x2x5x8xf32>

// CHECK-LABEL: @repeated
// CHECK-NEXT: flash.attention %arg0, %arg1, %arg1
func.func @repeated(%q: !q, %kv: !kv) -> !q {
  %empty = tensor.empty() : tensor<2x2x3x5x8xf32>
  %wide = linalg.broadcast ins(%kv : !kv) outs(%empty : tensor<2x2x3x5x8xf32>) dimensions = [2]
  %heads = tensor.collapse_shape %wide [[0], [1, 2], [3], [4]] : tensor<2x2x3x5x8xf32> into !q
  %0 = flash.attention %q, %heads, %heads layout<bhsd> mask<causal> : !q, !q, !q -> !q
  return %0 : !q
}

// CHECK-LABEL: @single
// CHECK: flash.attention {{.*}} tensor<2x6x5x8xf32>, tensor<2x1x5x8xf32>, tensor<2x1x5x8xf32> ->
func.func @single(%q: !q, %kv: tensor<2x5x8xf32>) -> !q {
  %empty = tensor.empty() : !q
  %heads = linalg.broadcast ins(%kv : tensor<2x5x8xf32>) outs(%empty : !q) dimensions = [1]
  %0 = flash.attention %q, %heads, %heads layout<bhsd> : !q, !q, !q -> !q
  return %0 : !q
}

// Head h reads head h mod 2, which is not a group.
// CHECK-LABEL: @tiled
// CHECK: flash.attention {{.*}} tensor<2x6x5x8xf32>, tensor<2x6x5x8xf32>, tensor<2x6x5x8xf32> ->
func.func @tiled(%q: !q, %kv: !kv) -> !q {
  %empty = tensor.empty() : tensor<2x3x2x5x8xf32>
  %wide = linalg.broadcast ins(%kv : !kv) outs(%empty : tensor<2x3x2x5x8xf32>) dimensions = [1]
  %heads = tensor.collapse_shape %wide [[0], [1, 2], [3], [4]] : tensor<2x3x2x5x8xf32> into !q
  %0 = flash.attention %q, %heads, %heads layout<bhsd> : !q, !q, !q -> !q
  return %0 : !q
}

// CHECK-LABEL: @only_keys
// CHECK: flash.attention {{.*}} tensor<2x6x5x8xf32>, tensor<2x6x5x8xf32>, tensor<2x6x5x8xf32> ->
func.func @only_keys(%q: !q, %k: tensor<2x5x8xf32>, %v: !q) -> !q {
  %empty = tensor.empty() : !q
  %heads = linalg.broadcast ins(%k : tensor<2x5x8xf32>) outs(%empty : !q) dimensions = [1]
  %0 = flash.attention %q, %heads, %v layout<bhsd> : !q, !q, !q -> !q
  return %0 : !q
}

// CHECK-LABEL: @expanded
// CHECK-NEXT: flash.attention %arg0, %arg1, %arg1
func.func @expanded(%q: !q, %kv: !kv) -> !q {
  %heads = flash.repeat_kv %kv axis 1 times 3 : !kv -> !q
  %0 = flash.attention %q, %heads, %heads layout<bhsd> : !q, !q, !q -> !q
  return %0 : !q
}
