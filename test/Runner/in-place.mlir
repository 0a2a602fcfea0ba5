// A memref argument is written in place. --check gives the unfused graph what it held before.
// RUN: flash-run %s --seed 1 --check | FileCheck %s
// CHECK: result 0 matches the unfused graph
// CHECK: argument 0 matches the unfused graph

// RUN: rm -rf %t && mkdir %t && flash-run %s --emit %t/model && FileCheck %s --check-prefix=HEADER < %t/model.h
// HEADER:      {{^ *}}float *in0 /* ?xf32 */, int64_t in0_size0,
// HEADER-NEXT: const float *in1 /* f32 */,

func.func @main(%totals: memref<?xf32>, %step: f32) -> f32 {
  %first = arith.constant 0 : index
  %old = memref.load %totals[%first] : memref<?xf32>
  %new = arith.addf %old, %step : f32
  memref.store %new, %totals[%first] : memref<?xf32>
  return %new : f32
}
