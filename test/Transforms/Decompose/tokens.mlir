// Packing a batch with holes and an empty sequence changes nothing on its real tokens.
// RUN: flash-run -O0 --seed 1 %s --entry padded --output %t.npy
// RUN: flash-run -O0 --seed 1 %s --entry packed --expect %t.npy
// RUN: flash-run -O0 %s --entry numbers --print | tr -d ' \n' | FileCheck %s

// Left to bufferization, the ops that the runtime lacks decompose there, and none copies.
// RUN: flash-opt %s --one-shot-bufferize | FileCheck %s --check-prefix=BUFFERS --implicit-check-not=memref.copy
// BUFFERS-LABEL: @packed
// BUFFERS-NOT: {{ flash\.}}
// BUFFERS: flash.unpad {{.*}} into(
// BUFFERS: flash.varlen_attention
// BUFFERS: flash.pad {{.*}} into(

!x = tensor<3x2x5x8xf32>
!tokens = tensor<?x2x8xf32>
!mask = tensor<3x5xi1>

func.func private @mask() -> !mask {
  %0 = arith.constant dense<[[false, true, false, true, true], [false, false, false, false, false],
                             [true, true, true, true, false]]> : !mask
  return %0 : !mask
}

func.func @padded(%x: !x) -> !x {
  %valid = call @mask() : () -> !mask
  %0 = flash.attention %x, %x, %x layout<bhsd> mask<causal> query_valid(%valid : !mask)
      key_valid(%valid : !mask) : !x, !x, !x -> !x
  return %0 : !x
}

func.func @packed(%x: !x) -> !x {
  %valid = call @mask() : () -> !mask
  %tokens, %slots, %starts, %longest = flash.index_tokens %valid : !mask
  %real = flash.unpad %x, %tokens axes [0, 2] : !x, tensor<?x2xi32> -> !tokens
  %0 = flash.varlen_attention %real, %real, %real layout<thd> mask<causal>
      queries(%starts : tensor<4xi32>, max %longest) keys(%starts : tensor<4xi32>, max %longest)
      : !tokens, !tokens, !tokens -> !tokens
  %1 = flash.pad %0, %slots axes [0, 2] : !tokens, tensor<3x5xi32> -> !x
  return %1 : !x
}

// CHECK: [0,1],[0,3],[0,4],[2,0],[2,1],[2,2],[2,3]]
// CHECK-SAME: [-1,0,-1,1,2],[-1,-1,-1,-1,-1],[3,4,5,6,-1]]
// CHECK-SAME: [0,3,3,7]
// CHECK-SAME: 4{{$}}
func.func @numbers() -> (tensor<?x2xi32>, tensor<3x5xi32>, tensor<4xi32>, tensor<i32>) {
  %valid = call @mask() : () -> !mask
  %tokens, %slots, %starts, %longest = flash.index_tokens %valid : !mask
  %bound = arith.index_cast %longest : index to i32
  %0 = tensor.from_elements %bound : tensor<i32>
  return %tokens, %slots, %starts, %0 : tensor<?x2xi32>, tensor<3x5xi32>, tensor<4xi32>, tensor<i32>
}
