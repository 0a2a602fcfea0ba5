// Two equal layers as PyTorch writes them: tanh(x . transpose(w) + bias) * 2, over a dynamic number
// of tokens.

// The transpose, the broadcast over the batch and the bias fold into the product; the rest fuses.
// RUN: flash-opt %s --flash-host-tensors | FileCheck %s --check-prefix=FUSED
// FUSED:         func.func @main(%[[X:.*]]: tensor<2x?x3xf32>, %[[W:.*]]: tensor<3x3xf32>, %[[BIAS:.*]]: tensor<3xf32>)
// FUSED:         %[[START:.*]] = linalg.generic {{.*}} ins(%[[BIAS]] :
// FUSED:         linalg.generic {{.*}} "reduction"]} ins(%[[X]], %[[W]] : {{.*}} outs(%[[START]] :
// FUSED:         linalg.generic
// FUSED-NEXT:    ^bb0
// FUSED-NEXT:    math.tanh
// FUSED-NEXT:    arith.addf
// FUSED-COUNT-2: linalg.generic
// FUSED-NOT:     linalg.generic

// Both layers call the same two kernels, and a buffer is freed after its last use.
// RUN: flash-opt %s --flash-host-tensors --flash-host-bufferize --flash-host-outline-kernels \
// RUN:   | FileCheck %s --check-prefix=KERNELS --implicit-check-not=memref.copy \
// RUN:     --implicit-check-not=linalg. --implicit-check-not="call @flash_kernel"
// KERNELS:      call @[[PRODUCT:flash_kernel_[0-9]+]](
// KERNELS:      call @[[TANH:flash_kernel_[0-9]+]](
// KERNELS-NEXT: memref.dealloc
// KERNELS:      call @[[PRODUCT]](
// KERNELS:      call @[[TANH]](
// KERNELS:      func.func private @[[PRODUCT]](
// KERNELS:      llvm.call @flash_host_multiply
// KERNELS:      math.tanh
// KERNELS:      call @flash_kernel
// KERNELS:      func.func private @[[TANH]](
// KERNELS:      llvm.call @flash_host_parallel_for

// In f64 nothing goes to the BLAS, no bias is folded, and tanh is libm's.
// RUN: sed s/f32/f64/g %s | flash-run - -O0 --seed 1 --shape 2x6000x3 --output %t.npy
// RUN: flash-run %s --seed 1 --shape 2x6000x3 --threads 2 --expect %t.npy --tolerance 1e-5

!tokens = tensor<2x?x3xf32>

func.func private @layer(%x: !tokens, %w: tensor<3x3xf32>, %bias: tensor<3xf32>) -> !tokens {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %count = tensor.dim %x, %c1 : !tokens
  %empty = tensor.empty(%count) : !tokens
  %square = tensor.empty() : tensor<3x3xf32>
  %squares = tensor.empty() : tensor<2x3x3xf32>
  %turned = linalg.transpose ins(%w : tensor<3x3xf32>) outs(%square : tensor<3x3xf32>)
      permutation = [1, 0]
  %weights = linalg.broadcast ins(%turned : tensor<3x3xf32>) outs(%squares : tensor<2x3x3xf32>)
      dimensions = [0]
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !tokens) -> !tokens
  %product = linalg.batch_matmul ins(%x, %weights : !tokens, tensor<2x3x3xf32>)
      outs(%zeros : !tokens) -> !tokens
  %biases = linalg.broadcast ins(%bias : tensor<3xf32>) outs(%empty : !tokens) dimensions = [0, 1]
  %sum = linalg.add ins(%product, %biases : !tokens, !tokens) outs(%empty : !tokens) -> !tokens
  %tanh = linalg.tanh ins(%sum : !tokens) outs(%empty : !tokens) -> !tokens
  %twice = linalg.add ins(%tanh, %tanh : !tokens, !tokens) outs(%empty : !tokens) -> !tokens
  return %twice : !tokens
}

func.func @main(%x: !tokens, %w: tensor<3x3xf32>, %bias: tensor<3xf32>) -> !tokens {
  %first = call @layer(%x, %w, %bias) : (!tokens, tensor<3x3xf32>, tensor<3xf32>) -> !tokens
  %second = call @layer(%first, %w, %bias) : (!tokens, tensor<3x3xf32>, tensor<3xf32>) -> !tokens
  return %second : !tokens
}
