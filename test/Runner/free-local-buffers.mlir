// RUN: flash-opt %s --flash-host-free-local-buffers | FileCheck %s --implicit-check-not=dealloc

// A buffer outlives its views, and the loop that uses one.
// CHECK-LABEL: @through_view
// CHECK:       %[[BUFFER:.*]] = memref.alloc() {bufferization.manual_deallocation}
// CHECK:       memref.store
// CHECK-NEXT:  }
// CHECK-NEXT:  memref.dealloc %[[BUFFER]] {bufferization.manual_deallocation}
func.func @through_view(%x: f32) {
  %buffer = memref.alloc() : memref<2x2xf32>
  %flat = memref.collapse_shape %buffer [[0, 1]] : memref<2x2xf32> into memref<4xf32>
  affine.for %i = 0 to 4 {
    memref.store %x, %flat[%i] : memref<4xf32>
  }
  return
}

// These are returned, chosen between, carried by a loop, and used in another block.
// CHECK-LABEL: @passed_on
func.func @passed_on(%flag: i1, %n: index, %other: memref<f32>) -> (memref<1xf32>, f32) {
  %returned = memref.alloc() : memref<f32>
  %view = memref.expand_shape %returned [] output_shape [1] : memref<f32> into memref<1xf32>
  %maybe = memref.alloc() : memref<f32>
  %chosen = arith.select %flag, %maybe, %other : memref<f32>
  %carried = memref.alloc() : memref<f32>
  %last = scf.for %i = %n to %n step %n iter_args(%each = %carried) -> memref<f32> {
    scf.yield %each : memref<f32>
  }
  %later = memref.alloc() : memref<f32>
  cf.br ^next
^next:
  %x = memref.load %later[] : memref<f32>
  return %view, %x : memref<1xf32>, f32
}
