// RUN: flash-opt %s --flash-pipeline | FileCheck %s --implicit-check-not=func.func --implicit-check-not=memrefCopy
// RUN: flash-opt %s --flash-pipeline=recognize=false | FileCheck %s
// RUN: flash-opt %s --flash-pipeline=target=sm_90 | FileCheck %s --check-prefix=CUDA
// RUN: flash-opt %s --flash-pipeline=fuse=false | FileCheck %s --check-prefix=PLAIN --implicit-check-not=flashrt_attention
// RUN: flash-opt %s --flash-pipeline=withhold=kernels | FileCheck %s --check-prefix=PLAIN --implicit-check-not=flashrt_attention
// RUN: not flash-opt %s --flash-pipeline='withhold=causal strict' 2>&1 | FileCheck %s --check-prefix=STRICT
// RUN: flash-opt %s --flash-pipeline | mlir-translate --mlir-to-llvmir -o /dev/null
// RUN: flash-run --seed 1 --check %s

// A failure leaves an older output as it was.
// RUN: echo older > %t.mlir
// RUN: not flash-opt %s --flash-pipeline=target=sm_1 -o %t.mlir
// RUN: grep older %t.mlir

// CHECK: llvm.call @flashrt_attention_forward(
// CUDA: llvm.call @flashrt_attention_forward_staged(
// PLAIN: llvm.func @main
// STRICT: error: flash.attention does not fit: it needs 'causal', which is withheld

!x = tensor<2x33x4x8xf32>
!qkv = tensor<2x33x3x4x8xf32>

func.func @main(%qkv: !qkv) -> !x {
  %q = tensor.extract_slice %qkv[0, 0, 0, 0, 0] [2, 33, 1, 4, 8] [1, 1, 1, 1, 1] : !qkv to !x
  %k = tensor.extract_slice %qkv[0, 0, 1, 0, 0] [2, 33, 1, 4, 8] [1, 1, 1, 1, 1] : !qkv to !x
  %v = tensor.extract_slice %qkv[0, 0, 2, 0, 0] [2, 33, 1, 4, 8] [1, 1, 1, 1, 1] : !qkv to !x
  %0 = flash.attention %q, %k, %v layout<bshd> mask<causal> : !x, !x, !x -> !x
  return %0 : !x
}

// Host code could not allocate that result on the card.
// RUN: not flash-opt %s --flash-pipeline=device-buffers 2>&1 | FileCheck %s --check-prefix=DEVICE
// DEVICE: error: 'memref.alloc' op would run on the host, but buffers are on the card
