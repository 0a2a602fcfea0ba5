// With both masks, padded rows are zero already, so even padded-rows=zero must change nothing.
// DEFINE: %{run} = flash-run -O0 --seed 2 --check --pipeline-options=padded-rows=zero %s
// RUN: %{run} --entry sequence_first
// RUN: %{run} --entry dynamic --shape 3x7x2x4 --shape 3x7
// RUN: %{run} --entry dynamic --shape 3x0x2x4 --shape 3x0
// RUN: %{run} --entry dynamic --shape 0x7x2x4 --shape 0x7
// RUN: %{run} --entry far_offsets
// RUN: %{run} --entry whole_tensors
// RUN: %{run} --entry dynamic_width --shape 3x7x6
// RUN: not flash-run -O0 --pipeline-options=padded-rows=zero %s --entry dynamic \
// RUN:   --shape 3x7x2x4 --shape 3x6 2>&1 | FileCheck %s --check-prefix=SHORT
// SHORT: differs between query and query_valid

// RUN: flash-opt %s --flash-unpad=padded-rows=zero -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: flash-run -O0 --seed 2 %s --entry views --output %t.npy
// RUN: flash-run -O0 --seed 2 %t.mlir --entry views --expect %t.npy

!heads = tensor<3x7x2x4xf32>
!half = tensor<3x7x2x2xf32>

// One mask serves the whole batch. That is no padding, but the rows that it hides are zero anyway.
// CHECK-LABEL: @views
// CHECK:       tensor.extract_slice {{.*}} : tensor<?x3x2x2xf32> to tensor<?x2x2xf32>
// CHECK:       linalg.softmax dimension(2) {{.*}} -> tensor<?x2x2xf32>
// CHECK:       tensor.insert_slice {{.*}} : tensor<?x2x2xf32> into tensor<?x2x4xf32>
// CHECK:       flash.varlen_attention
func.func @views(%x: tensor<3x3x7x2x2xf32>, %m: tensor<1x7xi1>) -> !heads {
  %part = tensor.extract_slice %x[1, 0, 0, 0, 0] [1, 3, 7, 2, 2] [1, 1, 1, 1, 1]
      : tensor<3x3x7x2x2xf32> to !half
  %e = tensor.empty() : !half
  %soft = linalg.softmax dimension(3) ins(%part : !half) outs(%e : !half) -> !half
  %ones = arith.constant dense<1.0> : !heads
  %q = tensor.insert_slice %soft into %ones[0, 0, 0, 1] [3, 7, 2, 2] [1, 1, 1, 2] : !half into !heads
  %y = flash.attention %q, %q, %q layout<bshd> window<left = 2>
      query_valid(%m : tensor<1x7xi1>) key_valid(%m : tensor<1x7xi1>)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

!sbhd = tensor<7x3x2x4xf32>
#rows = affine_map<(t, c) -> (t, c)>

// Rows are numbered s * B + b, and the op reads that number.
// CHECK-LABEL: @sequence_first
// CHECK:       linalg.generic {{.*}} outs(%{{.*}} : tensor<?x8xf32>)
// CHECK:       flash.varlen_attention
func.func @sequence_first(%x: tensor<21x8xf32>, %m: tensor<3x7xi1>) -> tensor<21x8xf32> {
  %scaled = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]}
      outs(%x : tensor<21x8xf32>) {
  ^bb0(%value: f32):
    %row = linalg.index 0 : index
    %int = arith.index_cast %row : index to i32
    %float = arith.sitofp %int : i32 to f32
    %wave = math.cos %float : f32
    %product = arith.mulf %value, %wave : f32
    linalg.yield %product : f32
  } -> tensor<21x8xf32>
  %q = tensor.expand_shape %scaled [[0, 1], [2, 3]] output_shape [7, 3, 2, 4]
      : tensor<21x8xf32> into !sbhd
  %y = flash.attention %q, %q, %q layout<sbhd> mask<causal>
      query_valid(%m : tensor<3x7xi1>) key_valid(%m : tensor<3x7xi1>) : !sbhd, !sbhd, !sbhd -> !sbhd
  %z = tensor.collapse_shape %y [[0, 1], [2, 3]] : !sbhd into tensor<21x8xf32>
  return %z : tensor<21x8xf32>
}

!any = tensor<?x?x?x?xf32>

// CHECK-LABEL: @dynamic
// CHECK:       flash.varlen_attention {{.*}} -> tensor<?x?x?xf32>
func.func @dynamic(%x: !any, %m: tensor<?x?xi1>) -> !any {
  %y = flash.attention %x, %x, %x layout<bshd> window<left = 1>
      query_valid(%m : tensor<?x?xi1>) key_valid(%m : tensor<?x?xi1>) : !any, !any, !any -> !any
  return %y : !any
}

// Shifting the offsets must not wrap them around.
// CHECK-LABEL: @far_offsets
// CHECK:       flash.varlen_attention {{.*}} offsets(
func.func @far_offsets(%x: !heads, %k: !heads, %m: tensor<3x7xi1>) -> !heads {
  %offsets = arith.constant dense<9223372036854775807> : tensor<1xi64>
  %y = flash.attention %x, %k, %k layout<bshd> mask<causal> offsets(%offsets : tensor<1xi64>)
      query_valid(%m : tensor<3x7xi1>) : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// Ops on whole tensors, and repeats of heads.
// CHECK-LABEL: @whole_tensors
// CHECK:       math.exp {{.*}} : tensor<?x1x4xf32>
// CHECK:       arith.select %arg2, {{.*}} : tensor<?x1x4xf32>
// CHECK:       flash.repeat_kv {{.*}} axis 1 times 2 : tensor<?x1x4xf32>
// CHECK:       flash.varlen_attention
// CHECK:       arith.addf {{.*}} : tensor<?x2x4xf32>
// CHECK-NEXT:  flash.pad
func.func @whole_tensors(%x: tensor<3x7x1x4xf32>, %m: tensor<3x7xi1>, %which: i1) -> !heads {
  %exp = math.exp %x : tensor<3x7x1x4xf32>
  %one = arith.select %which, %exp, %x : tensor<3x7x1x4xf32>
  %q = flash.repeat_kv %one axis 2 times 2 : tensor<3x7x1x4xf32> -> !heads
  %y = flash.attention %q, %q, %q layout<bshd>
      query_valid(%m : tensor<3x7xi1>) key_valid(%m : tensor<3x7xi1>) : !heads, !heads, !heads -> !heads
  %z = arith.addf %y, %y : !heads
  return %z : !heads
}

!wide = tensor<3x7x?xf32>
!split = tensor<3x7x2x?xf32>

// A token's own sizes are dynamic. No op on the padded batch remains, not even for its shape.
// CHECK-LABEL: @dynamic_width({{.*}} {
// CHECK-NOT:   -> tensor<3x7x
// CHECK:       flash.unpad %arg0
// CHECK-NOT:   -> tensor<3x7x
// CHECK:       linalg.generic {{.*}} outs(%{{.*}} : tensor<?x?xf32>)
// CHECK:       tensor.expand_shape {{.*}} into tensor<?x2x?xf32>
// CHECK:       flash.varlen_attention
// CHECK:       tensor.extract_slice {{.*}} : tensor<?x2x?xf32> to tensor<?x?xf32>
// CHECK:       flash.pad
// CHECK-NEXT:  return
func.func @dynamic_width(%x: !wide, %m: tensor<3x7xi1>) -> !wide {
  %c2 = arith.constant 2 : index
  %width = tensor.dim %x, %c2 : !wide
  %half = arith.divui %width, %c2 : index
  %e = tensor.empty(%width) : !wide
  %exp = linalg.exp ins(%x : !wide) outs(%e : !wide) -> !wide
  %q = tensor.expand_shape %exp [[0], [1], [2, 3]] output_shape [3, 7, 2, %half] : !wide into !split
  %y = flash.attention %q, %q, %q layout<bshd>
      query_valid(%m : tensor<3x7xi1>) key_valid(%m : tensor<3x7xi1>) : !split, !split, !split -> !split
  %z = tensor.extract_slice %y[0, 0, 1, 0] [3, 7, 1, %half] [1, 1, 1, 1] : !split to !wide
  return %z : !wide
}
