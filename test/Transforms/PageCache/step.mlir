// The form of the step. test/Python/test_page_cache.py runs decoders before and after the pass.
//
// RUN: flash-opt %s --flash-page-cache --canonicalize --cse | FileCheck %s
// RUN: flash-opt %s --flash-page-cache='page-size=4 cache-type=i8 last-tokens' | FileCheck %s --check-prefix=OPTIONS
// RUN: not flash-opt %s --flash-page-cache=page-size=0 2>&1 | FileCheck %s --check-prefix=EMPTY

// CHECK-LABEL: func.func @decode(
// CHECK-SAME:    %[[X:[^:]*]]: tensor<?x2x8xf32> {flash.role = "tokens"}
// CHECK-SAME:    %[[SINKS:[^:]*]]: tensor<2xf32>,
// CHECK-SAME:    %[[STARTS:[^:]*]]: tensor<?xi32> {flash.role = "starts"}
// CHECK-SAME:    %[[TABLE:[^:]*]]: tensor<?x?xi32> {flash.role = "page_table", flash.window = 31 : i64}
// CHECK-SAME:    %[[LENGTHS:[^:]*]]: tensor<?xi32> {flash.role = "lengths"}
// CHECK-SAME:    %[[POOL:[^:]*]]: memref<?x2x64x8xf32> {flash.role = "key_pool"})
// CHECK-SAME:    -> (tensor<?x2x8xf32> {flash.role = "tokens"})
// CHECK:       cf.assert {{.*}}, "the model was exported for at most 100 tokens"
// CHECK:       %[[OLD:.*]] = bufferization.to_tensor %[[POOL]] restrict writable
// CHECK:       %[[NEW:.*]] = flash.cache_append %[[X]], %[[OLD]] layout<thd, bhsd> starts(%[[STARTS]] : {{.*}} pages(%[[TABLE]] :
// CHECK:       bufferization.materialize_in_destination %[[NEW]] in writable %[[POOL]]
// CHECK:       %[[Y:.*]] = flash.paged_attention %[[X]], %[[NEW]], %[[NEW]]
// CHECK-SAME:    mask<causal> align<bottom_right> window<left = 31> sinks(%[[SINKS]] :
// CHECK-NEXT:  return %[[Y]]

// OPTIONS:      memref<?x2x4x8xi8> {flash.role = "key_pool"}, %{{.*}}: memref<?x2x4xf32> {flash.role = "key_scales"}
// OPTIONS-SAME: {flash.role = "last_tokens"}
// OPTIONS:      flash.cache_append {{.*}} scales_into(
// OPTIONS:      flash.paged_attention {{.*}} key_scale({{.*}} value_scale(
// OPTIONS:      flash.pad

// EMPTY: error: page-size must be at least 1

!new = tensor<?x2x1x8xf32>
!cache = tensor<?x2x?x8xf32>
func.func @decode(%x: !new, %cache: !cache, %sinks: tensor<2xf32>) -> (!new, !cache) {
  %c2 = arith.constant 2 : index
  %c100 = arith.constant 100 : index
  %past = tensor.dim %cache, %c2 : !cache
  %fits = arith.cmpi slt, %past, %c100 : index
  cf.assert %fits, "at most 100 tokens"
  %all = tensor.concat dim(2) %cache, %x : (!cache, !new) -> !cache
  %y = flash.attention %x, %all, %all layout<bhsd> align<bottom_right> window<left = 31>
      sinks(%sinks : tensor<2xf32>) : !new, !cache, !cache -> !new
  return %y, %all : !new, !cache
}
