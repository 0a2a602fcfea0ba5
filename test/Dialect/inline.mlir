// Functions that hold flash ops are inlined, so padded-rows=zero reaches a layer that is called.
// DEFINE: %{run} = flash-run -O0 %s --entry model --input %t.npy --input %t.real.npy --print
// RUN: %python -c "import numpy; numpy.save('%t.npy', numpy.float32([1, 3, 9]).reshape(1, 3, 1, 1))"
// RUN: %python -c "import numpy; numpy.save('%t.real.npy', [[True, True, False]])"
// RUN: %{run} --pipeline-options padded-rows=zero | tr -d ' \n[]' | FileCheck %s --check-prefix=ZERO
// RUN: %{run} | tr -d ' \n[]' | FileCheck %s --check-prefix=KEPT
// ZERO: 2,2,0
// KEPT: 2,2,2

// RUN: flash-opt %s --flash-unpad=padded-rows=zero --verify-diagnostics -o %t.out
// RUN: flash-opt %s --inline | FileCheck %s

!x = tensor<1x3x1x1xf32>
!mask = tensor<1x3xi1>
// expected-remark@+1 {{padded-rows=zero does not apply to @layer, since its caller may read padded rows}}
func.func private @layer(%x: !x, %real: !mask) -> !x {
  %0 = flash.attention %x, %x, %x layout<bshd> scale(0.0) key_valid(%real : !mask) : !x, !x, !x -> !x
  return %0 : !x
}

// CHECK-LABEL: func @model
// CHECK-NOT: call
// CHECK: flash.attention
func.func @model(%x: !x, %real: !mask) -> !x {
  %0 = call @layer(%x, %real) : (!x, !mask) -> !x
  return %0 : !x
}

// An op stays in the function that names its stream.
func.func private @on_stream(%x: !x, %stream: !llvm.ptr {flash.stream}) -> !x {
  %0 = flash.attention %x, %x, %x layout<bshd> : !x, !x, !x -> !x
  return %0 : !x
}

// CHECK-LABEL: func @two_streams
// CHECK-NEXT: call @on_stream
func.func @two_streams(%x: !x, %own: !llvm.ptr {flash.stream}, %other: !llvm.ptr) -> !x {
  %0 = call @on_stream(%x, %other) : (!x, !llvm.ptr) -> !x
  return %0 : !x
}
