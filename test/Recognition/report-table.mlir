// RUN: split-file %s %t
// DEFINE: %{report} = flash-opt --flash-fuse --flash-report -o /dev/null

// Equal layers are shown once, no line is wider than a terminal, and only terms in use are explained.
// RUN: %{report} %t/layers.mlir 2>&1 | tee %t/table | FileCheck %s --match-full-lines
// RUN: not grep -E '.{81}|bottom right' %t/table
// CHECK:      4 fused, 1 decomposed, 0 left alone
// CHECK:      fused layers.{0,2,4}.attn at model.py:7 (3 times)
// CHECK-NEXT: shape B=1 H=2 Hkv=2 Sq=5 Sk=5 D=8 Dv=8 f32
// CHECK-NEXT: layout bhsd
// CHECK-NEXT: mask causal
// CHECK-NEXT: kernel cpu_tiled
// CHECK:      fused layers.1.attn at model.py:7
// CHECK:      mask causal, window 2/0
// CHECK:      decomposed a_name_{{[a-z_]*}}
// CHECK:      because {{.*}}
// CHECK:      legend
// CHECK:      window L/R: {{.*}}

// Attention that reaches no kernel fails every strict mode, and is not listed as fused.
// RUN: not flash-opt %t/layers.mlir --flash-fuse=strict 2>&1 | FileCheck %s --check-prefix=STRICT
// RUN: not flash-opt %t/layers.mlir --flash-report=strict 2>&1 | FileCheck %s --check-prefix=STRICT
// RUN: not flash-opt %t/layers.mlir --flash-pipeline='require-fusion lower=false' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=STRICT
// STRICT: error: {{.*}}4096
// RUN: flash-opt %t/layers.mlir --flash-report=format=json 2>&1 | FileCheck %s --check-prefix=JSON
// JSON:      "left_alone": [
// JSON-NEXT: {
// JSON-NEXT: "decomposed": true

// RUN: flash-opt %t/axes.mlir --flash-fuse --flash-report=format=remarks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=WHY
// WHY: not fused: it normalises along another axis
// WHY: not fused: its probabilities are also summed over the queries, as they are in a gradient
// WHY: not fused: its probabilities are summed across heads
// WHY: not fused: the product with the values does not sum over just the keys

//--- layers.mlir
!x = tensor<1x2x5x8xf32>
!wide = tensor<1x2x5x4096xf32>
func.func @main(%x: !x, %w: !wide) -> (!x, !wide) {
  %0 = flash.attention %x, %x, %x layout<bhsd> mask<causal> : !x, !x, !x -> !x loc("layers.0.attn"("model.py":7:0))
  %1 = flash.attention %0, %0, %0 layout<bhsd> mask<causal> window<left = 2> : !x, !x, !x -> !x loc("layers.1.attn"("model.py":7:0))
  %2 = flash.attention %1, %1, %1 layout<bhsd> mask<causal> : !x, !x, !x -> !x loc("layers.2.attn"("model.py":7:0))
  %3 = flash.attention %2, %2, %2 layout<bhsd> mask<causal> : !x, !x, !x -> !x loc("layers.4.attn"("model.py":7:0))
  %4 = flash.attention %w, %w, %w layout<bhsd> : !wide, !wide, !wide -> !wide
      loc("a_name_that_is_far_too_long_for_one_line_of_a_terminal_and_has_no_space_to_break_at")
  return %3, %4 : !x, !wide
}

//--- axes.mlir
!s = tensor<2x5x5xf32>
!x = tensor<2x5x8xf32>
func.func @along_the_queries(%s: !s, %v: !x, %zero: !x) -> !x {
  %p = linalg.softmax dimension(1) ins(%s : !s) outs(%s : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !x) outs(%zero : !x) -> !x
  return %o : !x
}

func.func @differentiated(%s: !s, %v: !x, %grad: !x, %zero: !x) -> (!x, !x) {
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s : !s) -> !s
  %o = linalg.batch_matmul ins(%p, %v : !s, !x) outs(%zero : !x) -> !x
  %t = linalg.transpose ins(%p : !s) outs(%s : !s) permutation = [0, 2, 1]
  %grad_v = linalg.batch_matmul ins(%t, %grad : !s, !x) outs(%zero : !x) -> !x
  return %o, %grad_v : !x, !x
}

func.func @talking_heads(%s: !s, %mix: tensor<2x2xf32>, %v: !x, %none: !s, %zero: !x) -> !x {
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s : !s) -> !s
  %mixed = linalg.contract indexing_maps = [affine_map<(g, i, j, h) -> (h, i, j)>,
      affine_map<(g, i, j, h) -> (h, g)>, affine_map<(g, i, j, h) -> (g, i, j)>]
      ins(%p, %mix : !s, tensor<2x2xf32>) outs(%none : !s) -> !s
  %o = linalg.batch_matmul ins(%mixed, %v : !s, !x) outs(%zero : !x) -> !x
  return %o : !x
}

func.func @some_keys(%s: !s, %v: tensor<2x2x8xf32>, %zero: !x) -> !x {
  %p = linalg.softmax dimension(2) ins(%s : !s) outs(%s : !s) -> !s
  %some = tensor.extract_slice %p[0, 0, 0] [2, 5, 2] [1, 1, 1] : !s to tensor<2x5x2xf32>
  %o = linalg.batch_matmul ins(%some, %v : tensor<2x5x2xf32>, tensor<2x2x8xf32>) outs(%zero : !x) -> !x
  return %o : !x
}
