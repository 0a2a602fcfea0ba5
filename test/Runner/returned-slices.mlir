// A slice of a dynamic tensor has the same static strides as a whole one, but has gaps. It is copied
// on its way out of a function, and into one.

// RUN: flash-run %s -O0 --print | FileCheck %s
// CHECK:      result 0: 2x2xi32
// CHECK-NEXT: [1, 2],
// CHECK-NEXT: [4, 5]
// CHECK:      result 1: 4xi32
// CHECK-NEXT: [1, 2, 4, 5]

!any = tensor<?x?xi32>

// Neither is inlined, so that sizes stay dynamic.
func.func private @source() -> (!any, index) attributes {no_inline} {
  %x = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %two = arith.constant 2 : index
  %any = tensor.cast %x : tensor<2x3xi32> to !any
  return %any, %two : !any, index
}

func.func private @flatten(%x: !any) -> tensor<?xi32> attributes {no_inline} {
  %flat = tensor.collapse_shape %x [[0, 1]] : !any into tensor<?xi32>
  return %flat : tensor<?xi32>
}

func.func @main() -> (!any, tensor<?xi32>) {
  %x, %n = call @source() : () -> (!any, index)
  %part = tensor.extract_slice %x[0, 0] [%n, %n] [1, 1] : !any to !any
  %flat = call @flatten(%part) : (!any) -> tensor<?xi32>
  return %part, %flat : !any, tensor<?xi32>
}
