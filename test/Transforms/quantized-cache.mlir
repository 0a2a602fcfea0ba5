// The runtime and the decomposition store the same bits, and attend to them alike.
// DEFINE: %{run} = flash-run -O0 --seed 1 %s
// RUN: %{run} --entry append --check --tolerance 0
// RUN: %{run} --entry paged --check
// RUN: %{run} --entry dense_and_packed --check
// RUN: %{run} --entry dense_and_packed --check --pipeline-options withhold=grouped-heads

!new = tensor<7x2x24xf32>
!table = tensor<2x3xi32>
!list = tensor<2xi32>
!starts = tensor<3xi32>
!i8 = tensor<6x4x2x24xi8>
!f8 = tensor<6x4x2x24xf8E4M3FN>
!scales = tensor<6x2x4xf32>

func.func @append(%new: !new, %i8: !i8, %f8: !f8, %scales: !scales)
    -> (!i8, !scales, !f8, !scales, !i8, !f8) {
  %table = arith.constant dense<[[4, 1, -1], [0, 5, 2]]> : !table
  %lengths = arith.constant dense<[5, 9]> : !list
  %starts = arith.constant dense<[0, 5, 7]> : !starts
  %given = arith.constant dense<[0.004, 0.5]> : tensor<2xf32>
  %0:2 = flash.cache_append %new, %i8 layout<thd, bshd> starts(%starts : !starts) scales_into(%scales : !scales)
      pages(%table : !table, lengths %lengths : !list) : !new, !i8 -> !i8, !scales
  %1:2 = flash.cache_append %new, %f8 layout<thd, bshd> starts(%starts : !starts) scales_into(%scales : !scales)
      pages(%table : !table, lengths %lengths : !list) : !new, !f8 -> !f8, !scales
  %2 = flash.cache_append %new, %i8 layout<thd, bshd> starts(%starts : !starts) scale(%given : tensor<2xf32>)
      pages(%table : !table, lengths %lengths : !list) : !new, !i8 -> !i8
  %3 = flash.cache_append %new, %f8 layout<thd, bshd> starts(%starts : !starts) scale(%given : tensor<2xf32>)
      pages(%table : !table, lengths %lengths : !list) : !new, !f8 -> !f8
  return %0#0, %0#1, %1#0, %1#1, %2, %3 : !i8, !scales, !f8, !scales, !i8, !f8
}

!q = tensor<2x1x4x24xf32>
func.func @paged(%q: !q, %new: !new, %i8: !i8, %f8: !f8, %scales: !scales, %heads: tensor<1x2x1xf32>)
    -> (!q, !q) {
  %table = arith.constant dense<[[4, 1, -1], [0, 5, 2]]> : !table
  %lengths = arith.constant dense<[5, 9]> : !list
  %0:6 = call @append(%new, %i8, %f8, %scales) : (!new, !i8, !f8, !scales) -> (!i8, !scales, !f8, !scales, !i8, !f8)
  %1 = flash.paged_attention %q, %0#0, %0#4 layout<bshd> pages(%table : !table, lengths %lengths : !list)
      key_scale(%0#1 : !scales) value_scale(%heads : tensor<1x2x1xf32>) : !q, !i8, !i8 -> !q
  %2 = flash.paged_attention %q, %0#2, %0#5 layout<bshd> pages(%table : !table, lengths %lengths : !list)
      key_scale(%0#3 : !scales) : !q, !f8, !f8 -> !q
  return %1, %2 : !q, !q
}

!dense = tensor<2x9x2x24xi8>
!packed = tensor<9x2x24xf8E4M3FN>
func.func @dense_and_packed(%q: !q, %dense: !dense, %packed: !packed, %each: tensor<2x2x9xf32>,
                            %heads: tensor<1x2x1xf32>, %tokens: tensor<2x9xf32>, %one: tensor<1x1xf32>) -> (!q, !q) {
  %starts = arith.constant dense<[1, 5, 9]> : !starts
  %longest = arith.constant 4 : index
  %0 = flash.attention %q, %dense, %dense layout<bshd> key_scale(%heads : tensor<1x2x1xf32>)
      value_scale(%each : tensor<2x2x9xf32>) : !q, !dense, !dense -> !q
  %1 = flash.varlen_attention %q, %packed, %packed layout<bshd, thd> keys(%starts : !starts, max %longest)
      key_scale(%tokens : tensor<2x9xf32>) value_scale(%one : tensor<1x1xf32>) : !q, !packed, !packed -> !q
  return %0, %1 : !q, !q
}

// Ties go to even, sizes saturate, and what is not finite stays so.
// RUN: %{run} --entry edges --print | FileCheck %s --check-prefix=EDGES
// RUN: %{run} --entry edges --print --no-fuse | FileCheck %s --check-prefix=EDGES
// EDGES: [2, -4, 127, -127, 0, 17]
// EDGES: [2.5, -3.5, 448, -448, 0.00195312, 16]
// EDGES: [0, 0, 0, 0, 0, 0]
// EDGES: [nan]
// EDGES: [1, nan, nan, 0, 0, 0]
!row = tensor<1x1x1x6xf32>
!bytes = tensor<1x1x1x6xi8>
!floats = tensor<1x1x1x6xf8E4M3FN>
!one = tensor<1x1x1xf32>
func.func @edges(%bytes: !bytes, %floats: !floats, %scale: !one) -> (!bytes, !floats, !bytes, !one, !floats) {
  %table = arith.constant dense<0> : tensor<1x1xi32>
  %length = arith.constant dense<1> : tensor<1xi32>
  %finite = arith.constant dense<[[[[2.5, -3.5, 500.0, -3.0e38, 0.001, 17.0]]]]> : !row
  %odd = arith.constant dense<[[[[1.0, 0x7FC00000, 0xFF800000, 0.0, 0.0, 0.0]]]]> : !row
  %0 = flash.cache_append %finite, %bytes layout<bshd>
      pages(%table : tensor<1x1xi32>, lengths %length : tensor<1xi32>) : !row, !bytes -> !bytes
  %1 = flash.cache_append %finite, %floats layout<bshd>
      pages(%table : tensor<1x1xi32>, lengths %length : tensor<1xi32>) : !row, !floats -> !floats
  %2:2 = flash.cache_append %odd, %bytes layout<bshd> scales_into(%scale : !one)
      pages(%table : tensor<1x1xi32>, lengths %length : tensor<1xi32>) : !row, !bytes -> !bytes, !one
  %3 = flash.cache_append %odd, %floats layout<bshd>
      pages(%table : tensor<1x1xi32>, lengths %length : tensor<1xi32>) : !row, !floats -> !floats
  return %0, %1, %2#0, %2#1, %3 : !bytes, !floats, !bytes, !one, !floats
}

// RUN: not %{run} --entry finite 2>&1 | FileCheck %s --check-prefix=FINITE
// RUN: not %{run} --entry finite --no-fuse 2>&1 | FileCheck %s --check-prefix=FINITE
// FINITE: flash.cache_append at {{.*}} is not finite, which i8 holds only with a scale for each token
func.func @finite(%bytes: !bytes) -> !bytes {
  %table = arith.constant dense<0> : tensor<1x1xi32>
  %length = arith.constant dense<1> : tensor<1xi32>
  %infinite = arith.constant dense<0x7F800000> : !row
  %0 = flash.cache_append %infinite, %bytes layout<bshd>
      pages(%table : tensor<1x1xi32>, lengths %length : tensor<1xi32>) : !row, !bytes -> !bytes
  return %0 : !bytes
}

// The gradient is that of attention over the dequantised keys.
// RUN: flash-opt %s --flash-backward='functions=quantized,dequantized arguments=0,2 save=false' -o %t.mlir
// RUN: flash-run -O0 --seed 1 %t.mlir --entry dequantized_backward --output %t.0.npy --output %t.1.npy
// RUN: flash-run -O0 --seed 1 %t.mlir --entry quantized_backward --expect %t.0.npy --expect %t.1.npy
func.func @quantized(%q: !q, %dense: !dense, %each: tensor<2x2x9xf32>) -> !q {
  %0 = flash.attention %q, %dense, %dense layout<bshd> key_scale(%each : tensor<2x2x9xf32>)
      value_scale(%each : tensor<2x2x9xf32>) : !q, !dense, !dense -> !q
  return %0 : !q
}

!wide = tensor<2x9x2x24xf32>
#all = affine_map<(b, j, g, d) -> (b, j, g, d)>
func.func @dequantized(%q: !q, %dense: !dense, %each: tensor<2x2x9xf32>) -> !q {
  %empty = tensor.empty() : !wide
  %wide = linalg.generic {indexing_maps = [#all, affine_map<(b, j, g, d) -> (b, g, j)>, #all],
                          iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%dense, %each : !dense, tensor<2x2x9xf32>) outs(%empty : !wide) {
  ^bb0(%code: i8, %scale: f32, %unused: f32):
    %number = arith.sitofp %code : i8 to f32
    %scaled = arith.mulf %number, %scale : f32
    linalg.yield %scaled : f32
  } -> !wide
  %0 = flash.attention %q, %wide, %wide layout<bshd> : !q, !wide, !wide -> !q
  return %0 : !q
}
