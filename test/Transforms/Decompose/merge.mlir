// Attention over three parts of the keys, merged, is attention over all of them, sinks included.
// RUN: flash-run -O0 --seed 1 %s --entry whole --output %t.out.npy --output %t.lse.npy
// RUN: flash-run -O0 --seed 1 %s --entry merged --expect %t.out.npy --expect %t.lse.npy

!q = tensor<2x9x4x8xf32>
!part = tensor<2x3x4x8xf32>
!lse = tensor<2x4x9xf32>

func.func @whole(%q: !q, %k: !q, %v: !q, %sinks: tensor<4xf32>) -> (!q, !lse) {
  %0:2 = flash.attention %q, %k, %v layout<bshd> mask<causal> sinks(%sinks : tensor<4xf32>)
      : !q, !q, !q -> !q, !lse
  return %0#0, %0#1 : !q, !lse
}

func.func private @part(%q: !q, %k: !q, %v: !q, %sinks: tensor<4xf32>, %first: index) -> (!q, !lse) {
  %keys = tensor.extract_slice %k[0, %first, 0, 0] [2, 3, 4, 8] [1, 1, 1, 1] : !q to !part
  %values = tensor.extract_slice %v[0, %first, 0, 0] [2, 3, 4, 8] [1, 1, 1, 1] : !q to !part
  %zero = arith.constant 0 : i64
  %start = arith.index_cast %first : index to i64
  %offset = arith.subi %zero, %start : i64
  %offsets = tensor.from_elements %offset : tensor<1xi64>
  %0:2 = flash.attention %q, %keys, %values layout<bshd> mask<causal>
      offsets(%offsets : tensor<1xi64>) sinks(%sinks : tensor<4xf32>) : !q, !part, !part -> !q, !lse
  return %0#0, %0#1 : !q, !lse
}

func.func @merged(%q: !q, %k: !q, %v: !q, %sinks: tensor<4xf32>) -> (!q, !lse) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c6 = arith.constant 6 : index
  %a:2 = call @part(%q, %k, %v, %sinks, %c0) : (!q, !q, !q, tensor<4xf32>, index) -> (!q, !lse)
  %b:2 = call @part(%q, %k, %v, %sinks, %c3) : (!q, !q, !q, tensor<4xf32>, index) -> (!q, !lse)
  %c:2 = call @part(%q, %k, %v, %sinks, %c6) : (!q, !q, !q, tensor<4xf32>, index) -> (!q, !lse)
  %0:2 = flash.merge outputs(%a#0, %b#0, %c#0 : !q, !q, !q) lses(%a#1, %b#1, %c#1 : !lse, !lse, !lse)
      layout<bshd> sinks(%sinks : tensor<4xf32>)
  return %0#0, %0#1 : !q, !lse
}
