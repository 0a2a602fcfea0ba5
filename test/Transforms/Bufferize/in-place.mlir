// RUN: flash-opt %s --flash-add-destinations --eliminate-empty-tensors \
// RUN:   --one-shot-bufferize=bufferize-function-boundaries --cse --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=memref.copy --implicit-check-not=memref.alloc

!x = tensor<2x5x4x8xf32>

// CHECK-LABEL: @fused_qkv
// CHECK: %[[Q:.*]] = memref.expand_shape
// CHECK: %[[K:.*]] = memref.expand_shape
// CHECK: %[[V:.*]] = memref.subview
// CHECK: %[[OUT:.*]] = memref.alloc(
// CHECK: flash.attention %[[Q]], %[[K]], %[[V]] layout<bshd> into(%[[OUT]] :
func.func @fused_qkv(%qkv: tensor<2x?x96xf32>, %n: index, %kv: tensor<2x?x2x4x8xf32>)
    -> tensor<2x?x4x8xf32> {
  %0 = tensor.extract_slice %qkv[0, 0, 0] [2, %n, 32] [1, 1, 1] : tensor<2x?x96xf32> to tensor<2x?x32xf32>
  %q = tensor.expand_shape %0 [[0], [1], [2, 3]] output_shape [2, %n, 4, 8]
      : tensor<2x?x32xf32> into tensor<2x?x4x8xf32>
  %1 = tensor.extract_slice %qkv[0, 0, 32] [2, %n, 32] [1, 1, 1] : tensor<2x?x96xf32> to tensor<2x?x32xf32>
  %k = tensor.expand_shape %1 [[0], [1], [2, 3]] output_shape [2, %n, 4, 8]
      : tensor<2x?x32xf32> into tensor<2x?x4x8xf32>
  %v = tensor.extract_slice %kv[0, 0, 1, 0, 0] [2, %n, 1, 4, 8] [1, 1, 1, 1, 1]
      : tensor<2x?x2x4x8xf32> to tensor<2x?x4x8xf32>
  %2 = flash.attention %q, %k, %v layout<bshd>
      : tensor<2x?x4x8xf32>, tensor<2x?x4x8xf32>, tensor<2x?x4x8xf32> -> tensor<2x?x4x8xf32>
  return %2 : tensor<2x?x4x8xf32>
}

// CHECK-LABEL: @callers_tensor
// CHECK: flash.attention %arg0, %arg0, %arg0 layout<bshd> into(%arg1 :
func.func @callers_tensor(%x: !x, %out: !x) -> !x {
  %0 = flash.attention %x, %x, %x layout<bshd> into(%out : !x) : !x, !x, !x -> !x
  return %0 : !x
}

// CHECK-LABEL: @callers_buffer
// CHECK: flash.attention %arg0, %arg0, %arg0 layout<bshd> into(%arg1 :
func.func @callers_buffer(%x: !x, %out: memref<2x5x4x8xf32>) {
  %0 = flash.attention %x, %x, %x layout<bshd> : !x, !x, !x -> !x
  bufferization.materialize_in_destination %0 in restrict writable %out
      : (!x, memref<2x5x4x8xf32>) -> ()
  return
}

// The output may not overwrite an input.
// CHECK-LABEL: @destination_is_read
// CHECK: %[[OUT:.*]] = memref.alloc()
// CHECK: flash.attention %arg0, %arg0, %arg0 layout<bshd> into(%[[OUT]] :
func.func @destination_is_read(%x: !x) -> !x {
  %0 = flash.attention %x, %x, %x layout<bshd> into(%x : !x) : !x, !x, !x -> !x
  return %0 : !x
}

// CHECK-LABEL: @single_head
// CHECK: %[[K:.*]] = memref.reinterpret_cast %arg1 {{.*}} to memref<2x5x4x8xf32, strided<[?, ?, 0, ?], offset: ?>>
// CHECK: flash.attention %arg0, %[[K]], %[[K]]
func.func @single_head(%q: !x, %k: tensor<2x5x1x8xf32>, %out: !x) -> !x {
  %keys = flash.repeat_kv %k axis 2 times 4 : tensor<2x5x1x8xf32> -> !x
  %0 = flash.attention %q, %keys, %keys layout<bshd> into(%out : !x) : !x, !x, !x -> !x
  return %0 : !x
}

// Keys and values are halves of one allocation, which is written and read where it lies.
!both = tensor<9x16x2x4x8xf32>
!pool = tensor<9x16x4x8xf32>
// CHECK-LABEL: @one_cache
// CHECK: %[[K:.*]] = memref.subview %arg1[0, 0, 0, 0, 0]
// CHECK: flash.cache_append %arg0, %[[K]]
// CHECK: %[[V:.*]] = memref.subview %arg1[0, 0, 1, 0, 0]
// CHECK: flash.cache_append %arg0, %[[V]]
// CHECK: flash.paged_attention %arg0, %[[K]], %[[V]]
func.func @one_cache(%x: !x, %cache: !both, %table: tensor<2x3xi32>, %lengths: tensor<2xi32>,
                     %out: !x) -> (!x, !both) {
  %k = tensor.extract_slice %cache[0, 0, 0, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !both to !pool
  %0 = flash.cache_append %x, %k layout<bshd>
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !pool -> !pool
  %1 = tensor.insert_slice %0 into %cache[0, 0, 0, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !pool into !both
  %v = tensor.extract_slice %1[0, 0, 1, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !both to !pool
  %2 = flash.cache_append %x, %v layout<bshd>
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !pool -> !pool
  %new = tensor.insert_slice %2 into %1[0, 0, 1, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !pool into !both
  %keys = tensor.extract_slice %new[0, 0, 0, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !both to !pool
  %values = tensor.extract_slice %new[0, 0, 1, 0, 0] [9, 16, 1, 4, 8] [1, 1, 1, 1, 1] : !both to !pool
  %3 = flash.paged_attention %x, %keys, %values layout<bshd> into(%out : !x)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !pool, !pool -> !x
  return %3, %new : !x, !both
}

// Whoever still needs the old cache gets to keep it.
// CHECK-LABEL: @old_cache_lives_on
// CHECK: %[[NEW:.*]] = memref.alloc()
// CHECK: memref.copy %arg1, %[[NEW]]
// CHECK: flash.cache_append %arg0, %[[NEW]]
func.func @old_cache_lives_on(%x: !x, %cache: !pool, %table: tensor<2x3xi32>,
                              %lengths: tensor<2xi32>) -> (!pool, !pool) {
  %0 = flash.cache_append %x, %cache layout<bshd>
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !pool -> !pool
  return %cache, %0 : !pool, !pool
}

// CHECK-LABEL: @quantized_cache
// CHECK: flash.cache_append %arg0, %arg1 layout<bshd> scales_into(%arg2 :
// CHECK: flash.paged_attention %arg0, %arg1, %arg1 {{.*}} key_scale(%arg2 :
!bytes = tensor<9x16x4x8xi8>
!scales = tensor<9x4x16xf32>
func.func @quantized_cache(%x: !x, %cache: !bytes, %scales: !scales, %table: tensor<2x3xi32>,
                           %lengths: tensor<2xi32>, %out: !x) -> (!x, !bytes, !scales) {
  %0:2 = flash.cache_append %x, %cache layout<bshd> scales_into(%scales : !scales)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !bytes -> !bytes, !scales
  %1 = flash.paged_attention %x, %0#0, %0#0 layout<bshd> key_scale(%0#1 : !scales) into(%out : !x)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>) : !x, !bytes, !bytes -> !x
  return %1, %0#0, %0#1 : !x, !bytes, !scales
}

// CHECK-LABEL: @unpad
// CHECK: %[[PACKED:.*]] = memref.alloc(
// CHECK: flash.unpad %arg0, %arg1 into(%[[PACKED]] :
func.func @unpad(%x: !x, %tokens: tensor<?x2xi32>) -> tensor<?x4x8xf32> {
  %0 = flash.unpad %x, %tokens : !x, tensor<?x2xi32> -> tensor<?x4x8xf32>
  return %0 : tensor<?x4x8xf32>
}
