// RUN: split-file %s %t
// RUN: flash-opt %t/masked.mlir --flash-fuse=strict | FileCheck %s
// RUN: flash-run %t/masked.mlir -O0 --check
// RUN: not flash-opt %t/unknown.mlir --flash-fuse 2>&1 | FileCheck %s --check-prefix=UNKNOWN

//--- masked.mlir
!x = tensor<6x5x16xf32>

// CHECK: flash.attention {{.*}} scale(2.500000e-01) key_valid(%arg3 : tensor<6x5xi1>) :
func.func @main(%q: !x, %k: !x, %v: !x, %valid: tensor<6x5xi1>) -> !x {
  %empty = tensor.empty() : tensor<6x5x5xi1>
  %mask = linalg.broadcast ins(%valid : tensor<6x5xi1>) outs(%empty : tensor<6x5x5xi1>) dimensions = [1]
  %output = tensor.empty() : !x
  %0 = "tm_tensor.attention"(%q, %k, %v, %mask, %output) <{operandSegmentSizes = array<i32: 4, 1>}>
      : (!x, !x, !x, tensor<6x5x5xi1>, !x) -> !x
  return %0 : !x
}

//--- unknown.mlir
!x = tensor<6x5x16xf32>

// UNKNOWN: cannot import tm_tensor.attention: its attribute 'is_causal' is not understood
func.func @main(%x: !x) -> !x {
  %0 = "tm_tensor.attention"(%x, %x, %x, %x) <{is_causal = true}> : (!x, !x, !x, !x) -> !x
  return %0 : !x
}
