// Sums of f16 and bf16 are kept in f32, whatever form they have by the time they are lowered. In
// their own type, these sums of 4096 ones would stall at 2048 and at 256.

// RUN: flash-run %s --print | FileCheck %s
// RUN: flash-run %s --print -O0 | FileCheck %s
// RUN: sed s/bf16/f16/g %s | flash-run - --print -O0 | FileCheck %s
// CHECK:      result 0:
// CHECK-NEXT: {{^}}4096
// CHECK-NEXT: result 1:
// CHECK-NEXT: [4096, 4096],
// CHECK-NEXT: [4096, 4096]
// CHECK-NEXT: result 2:
// CHECK-NEXT: [4096, 4096]
// CHECK-NEXT: result 3:
// CHECK-NEXT: [4096, 4096]

!row = tensor<4096xbf16>
!rows = tensor<2x4096xbf16>
!pair = tensor<2xbf16>

// Not inlined, so that its ones are not known to be.
func.func private @ones() -> !rows attributes {no_inline} {
  %ones = arith.constant dense<1.0> : !rows
  return %ones : !rows
}

func.func @main() -> (tensor<bf16>, tensor<2x2xbf16>, !pair, !pair) {
  %x = call @ones() : () -> !rows
  %a = tensor.extract_slice %x[0, 0] [1, 4096] [1, 1] : !rows to !row
  %b = tensor.extract_slice %x[1, 0] [1, 4096] [1, 1] : !rows to !row
  %zero = arith.constant dense<0.0> : tensor<bf16>
  %dot = linalg.dot ins(%a, %b : !row, !row) outs(%zero : tensor<bf16>) -> tensor<bf16>

  %splat = arith.constant dense<1.0> : tensor<4096x2xbf16>
  %square = arith.constant dense<0.0> : tensor<2x2xbf16>
  %folded = linalg.matmul ins(%x, %splat : !rows, tensor<4096x2xbf16>)
      outs(%square : tensor<2x2xbf16>) -> tensor<2x2xbf16>

  %zeros = arith.constant dense<0.0> : !pair
  %plain = linalg.reduce { arith.addf } ins(%x : !rows) outs(%zeros : !pair) dimensions = [1]

  %grouped = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i floordiv 2, k)>,
                       affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]} ins(%x, %x : !rows, !rows) outs(%zeros : !pair) {
  ^body(%left: bf16, %right: bf16, %sum: bf16):
    %term = arith.mulf %left, %right : bf16
    %next = arith.addf %sum, %term : bf16
    linalg.yield %next : bf16
  } -> !pair
  return %dot, %folded, %plain, %grouped : tensor<bf16>, tensor<2x2xbf16>, !pair, !pair
}
