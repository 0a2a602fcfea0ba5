// Stock mlir-opt reads the result, so no flash op is left.
// RUN: flash-opt %s --flash-to-calls | mlir-opt | FileCheck %s
// RUN: not flash-opt %s --flash-to-calls=device=tpu 2>&1 | FileCheck %s --check-prefix=DEVICE
// DEVICE: unknown device 'tpu'

// test/Embedding/check_iree.py runs each of these functions in IREE, beside flash-run.

// Equal element types share a function, whatever the shapes and options.
// CHECK-LABEL: @fixed
// CHECK:       call @flashrt.forward_v1_f32_f32_f32_to_f32(
// CHECK:       call @flashrt.forward_v1_f32_f32_f32_to_f32(
!x = tensor<2x7x4x8xf32>
!k = tensor<2x7x2x8xf32>
func.func @fixed(%q: !x, %k: !k) -> !x {
  %0 = flash.attention %q, %k, %k layout<bshd> mask<causal> window<left = 2> cap(1.5) : !x, !k, !k -> !x
  %r = flash.repeat_kv %k axis 2 times 2 : !k -> !x
  %1 = flash.attention %0, %r, %q layout<bhsd> scale(0.3) : !x, !x, !x -> !x
  return %1 : !x
}

// Booleans go as bytes, and sizes that are dynamic are inserted among the words.
// CHECK-LABEL: @dynamic
// CHECK:       arith.extui %{{.*}} : i1 to i8
// CHECK:       tensor.insert
// CHECK:       call @flashrt.forward_v1_f16_f16_f16_f32_i8_to_f16_f32(
!d = tensor<?x2x?x8xf16>
func.func @dynamic(%q: !d, %valid: tensor<?x?xi1>, %sinks: tensor<2xf32>) -> (!d, tensor<?x2x?xf32>) {
  %o, %lse = flash.attention %q, %q, %q layout<bhsd> sinks(%sinks : tensor<2xf32>) key_valid(%valid : tensor<?x?xi1>)
      : !d, !d, !d -> !d, tensor<?x2x?xf32>
  return %o, %lse : !d, tensor<?x2x?xf32>
}

// The last two tokens are in no sequence, and keep their destination's zeros.
// CHECK-LABEL: @packed
// CHECK:       call @flashrt.forward_v1_f32_f32_f32_i32_i32_to_f32(
!p = tensor<9x2x8xf32>
func.func @packed(%q: !p) -> !p {
  %s = arith.constant dense<[0, 3, 7]> : tensor<3xi32>
  %m = arith.constant 4 : index
  %o = flash.varlen_attention %q, %q, %q layout<thd>
      queries(%s : tensor<3xi32>, max %m) keys(%s : tensor<3xi32>, max %m) : !p, !p, !p -> !p
  return %o : !p
}

// CHECK-LABEL: @gradient
// CHECK:       call @flashrt.backward_v1_f32_f32_f32_f32_f32_f32_to_f32_f32_f32(
!l = tensor<2x7x4xf32>
func.func @gradient(%q: !x, %k: !x, %grad: !x) -> (!x, !x, !x) {
  %o, %lse = flash.attention %q, %k, %k layout<bhsd> mask<causal> : !x, !x, !x -> !x, !l
  %d:3 = flash.attention_grad %q, %k, %k layout<bhsd> saved(%o, %lse : !x, !l) grad_output(%grad : !x)
      mask<causal> : !x, !x, !x -> !x, !x, !x
  return %d#0, %d#1, %d#2 : !x, !x, !x
}

// Values that are a slice of the keys are not copied.
// CHECK-LABEL: @latent
// CHECK:       tensor.collapse_shape %arg1
// CHECK:       tensor.collapse_shape %arg1
// CHECK:       call @flashrt.forward_v1_f32_f32_f32_to_f32(
func.func @latent(%q: !x, %k: !k) -> tensor<2x7x4x6xf32> {
  %v = tensor.extract_slice %k[0, 0, 0, 0] [2, 7, 2, 6] [1, 1, 1, 1] : !k to tensor<2x7x2x6xf32>
  %0 = flash.attention %q, %k, %v layout<bshd> : !x, !k, tensor<2x7x2x6xf32> -> tensor<2x7x4x6xf32>
  return %0 : tensor<2x7x4x6xf32>
}

// CHECK: func.func private @flashrt.forward_v1_f32_f32_f32_to_f32(tensor<?xi64>, tensor<?xi64>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
