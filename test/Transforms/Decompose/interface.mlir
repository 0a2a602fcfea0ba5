// Upstream's passes decompose flash ops too, through linalg's AggregatedOpInterface.
// RUN: split-file %s %t
// RUN: flash-opt %t/graph.mlir --transform-preload-library=transform-library-paths=%t/schedule.mlir \
// RUN:   --transform-interpreter -o %t/decomposed.mlir
// RUN: flash-opt %t/graph.mlir --flash-decompose | diff - %t/decomposed.mlir
// RUN: not grep -F '= flash.' %t/decomposed.mlir

//--- graph.mlir
!q = tensor<1x3x4x8xf32>
!k = tensor<1x3x2x8xf32>
func.func @main(%q: !q, %k: !k) -> !q {
  %keys = flash.repeat_kv %k axis 2 times 2 : !k -> !q
  %0 = flash.attention %q, %keys, %keys layout<bshd> mask<causal> : !q, !q, !q -> !q
  return %0 : !q
}

//--- schedule.mlir
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %ops = transform.structured.match ops{["flash.attention", "flash.repeat_kv"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %0 = transform.structured.decompose_interface %ops : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
