// The backward function of each graph matches finite differences.
// RUN: flash-opt %s --flash-backward -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// DEFINE: %{differences} = %python %S/Inputs/differences.py %t.mlir %t
// RUN: %{differences} views 0
// RUN: %{differences} unpadded 0
// RUN: %{differences} tables 0
// RUN: %{differences} merged 0 1 2
// RUN: %{differences} finished_rows 0 1

// With saved results, the backward function runs no attention forward.
// RUN: flash-opt %s --flash-backward='save functions=merged arguments=1' -o %t.mlir
// RUN: FileCheck %s --check-prefix=SAVED < %t.mlir
// RUN: %{differences} merged 1

// CHECK-LABEL: func.func @views_backward(%arg0: tensor<10x24xf32>, %arg1: tensor<10x16xf32>) -> tensor<10x24xf32>
// CHECK: flash.attention_grad
!q = tensor<2x5x4x4xf32>
!heads = tensor<2x4x5x4xf32>
func.func @views(%qkv: tensor<10x24xf32>) -> tensor<10x16xf32> {
  %flat = tensor.extract_slice %qkv[0, 0] [10, 16] [1, 1] : tensor<10x24xf32> to tensor<10x16xf32>
  %rows = tensor.expand_shape %flat [[0, 1], [2, 3]] output_shape [2, 5, 4, 4] : tensor<10x16xf32> into !q
  %empty = tensor.empty() : !heads
  %q = linalg.transpose ins(%rows : !q) outs(%empty : !heads) permutation = [0, 2, 1, 3]

  %rest = tensor.extract_slice %qkv[0, 16] [10, 8] [1, 1] : tensor<10x24xf32> to tensor<10x8xf32>
  %shape = arith.constant dense<[2, 5, 2, 4]> : tensor<4xi64>
  %kv = tensor.reshape %rest(%shape) : (tensor<10x8xf32>, tensor<4xi64>) -> tensor<2x5x2x4xf32>
  %k = flash.repeat_kv %kv axis 2 times 2 : tensor<2x5x2x4xf32> -> !q
  %head = tensor.extract_slice %kv[0, 0, 1, 0] [2, 5, 1, 3] [1, 1, 1, 1]
      : tensor<2x5x2x4xf32> to tensor<2x5x3xf32>
  %zero = arith.constant 0.0 : f32
  %wide = tensor.pad %head low[0, 0, 1] high[0, 0, 0] {
  ^bb0(%b: index, %s: index, %d: index):
    tensor.yield %zero : f32
  } : tensor<2x5x3xf32> to tensor<2x5x4xf32>
  %like = tensor.empty() : tensor<2x5x2x4xf32>
  %both = linalg.broadcast ins(%wide : tensor<2x5x4xf32>) outs(%like : tensor<2x5x2x4xf32>) dimensions = [2]
  %v = tensor.concat dim(2) %kv, %both : (tensor<2x5x2x4xf32>, tensor<2x5x2x4xf32>) -> !q

  %out = flash.attention %q, %k, %v layout<query = bhsd, key = bshd, value = bshd, result = bshd>
      mask<causal> : !heads, !q, !q -> !q
  %joined = tensor.collapse_shape %out [[0, 1], [2, 3]] : !q into tensor<10x16xf32>
  %sum = linalg.add ins(%joined, %flat : tensor<10x16xf32>, tensor<10x16xf32>)
      outs(%flat : tensor<10x16xf32>) -> tensor<10x16xf32>
  %result = arith.addf %sum, %joined : tensor<10x16xf32>
  return %result : tensor<10x16xf32>
}

// CHECK-LABEL: func.func @unpadded_backward
// CHECK: flash.varlen_attention
// CHECK: flash.unpad
// CHECK: flash.attention_grad {{.*}} queries(
// CHECK: flash.pad
!padded = tensor<3x2x6x4xf32>
!real = tensor<?x2x4xf32>
func.func @unpadded(%x: !padded, %mask: tensor<3x6xi1>, %seed: tensor<2xi64>) -> !padded {
  %tokens, %slots, %starts, %max = flash.index_tokens %mask : tensor<3x6xi1>
  %real = flash.unpad %x, %tokens axes [0, 2] : !padded, tensor<?x2xi32> -> !real
  %out = flash.varlen_attention %real, %real, %real layout<thd> dropout(0.2, seed %seed : tensor<2xi64>)
      queries(%starts : tensor<4xi32>, max %max) keys(%starts : tensor<4xi32>, max %max)
      : !real, !real, !real -> !real
  %result = flash.pad %out, %slots axes [0, 2] : !real, tensor<3x6xi32> -> !padded
  return %result : !padded
}

// Tables of the caller's own may name a token twice.
func.func @tables(%x: tensor<3x4x2xf32>) -> tensor<2x4x2xf32> {
  %tokens = arith.constant dense<[[1, 2], [0, 0], [1, 2]]> : tensor<3x2xi32>
  %slots = arith.constant dense<[[0, -1], [2, 0]]> : tensor<2x2xi32>
  %real = flash.unpad %x, %tokens axes [2, 0] : tensor<3x4x2xf32>, tensor<3x2xi32> -> tensor<3x4xf32>
  %result = flash.pad %real, %slots axes [0, 2] : tensor<3x4xf32>, tensor<2x2xi32> -> tensor<2x4x2xf32>
  return %result : tensor<2x4x2xf32>
}

// SAVED-LABEL: func.func @merged_forward
// SAVED-LABEL: func.func @merged_backward
// SAVED-NOT: flash.attention %
// SAVED-COUNT-2: flash.attention_grad {{.*}} saved(%arg{{.*}} grad_lse(
// SAVED-NOT: flash.attention
// SAVED: return
!x = tensor<2x5x2x4xf32>
!part = tensor<2x3x2x4xf32>
!lse = tensor<2x2x5xf32>
func.func @merged(%q: !x, %kv: tensor<2x6x2x4xf32>, %sinks: tensor<2xf32>) -> (!x, !lse) {
  %early = tensor.extract_slice %kv[0, 0, 0, 0] [2, 3, 2, 4] [1, 1, 1, 1] : tensor<2x6x2x4xf32> to !part
  %late = tensor.extract_slice %kv[0, 3, 0, 0] [2, 3, 2, 4] [1, 1, 1, 1] : tensor<2x6x2x4xf32> to !part
  %a:2 = flash.attention %q, %early, %early layout<bshd> sinks(%sinks : tensor<2xf32>)
      : !x, !part, !part -> !x, !lse
  %b:2 = flash.attention %q, %late, %late layout<bshd> mask<causal> align<bottom_right>
      sinks(%sinks : tensor<2xf32>) : !x, !part, !part -> !x, !lse
  %out, %lse = flash.merge outputs(%a#0, %b#0 : !x, !x) lses(%a#1, %b#1 : !lse, !lse) layout<bshd>
      sinks(%sinks : tensor<2xf32>)
  return %out, %lse : !x, !lse
}

// What --flash-fuse leaves after attention: rows that are cleared by their lse, scaled, and read
// with their heads regrouped. The first two rows see no key.
// CHECK-LABEL: func.func @finished_rows_backward
// CHECK: cf.assert
// CHECK: flash.attention_grad {{.*}} empty_rows<nan>
#rows = affine_map<(b, i, h, d) -> (b, h, i)>
#all = affine_map<(b, i, h, d) -> (b, i, h, d)>
#grouped = affine_map<(b, i, g, n, d) -> (b, i, g, n, d)>
!groups = tensor<2x5x1x2x4xf32>
func.func @finished_rows(%q: !x, %kv: !part, %gate: tensor<2x2x5xi1>) -> !groups {
  %true = arith.constant true
  cf.assert %true, "positions are exact"
  %out, %lse = flash.attention %q, %kv, %kv layout<bshd> mask<causal> align<bottom_right>
      empty_rows<nan> : !x, !part, !part -> !x, !lse
  %zero = arith.constant 0.0 : f32
  %three = arith.constant 3.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %cleared = linalg.generic {indexing_maps = [#all, #rows, #rows, #all],
                             iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%out, %lse, %gate : !x, !lse, tensor<2x2x5xi1>) outs(%q : !x) {
  ^bb0(%y: f32, %sum: f32, %open: i1, %residual: f32):
    %sees = arith.cmpf une, %sum, %lowest : f32
    %row = arith.select %sees, %y, %zero : f32
    %factor = arith.uitofp %open : i1 to f32
    %gated = arith.mulf %factor, %row : f32
    %third = arith.divf %row, %three : f32
    %both = arith.subf %gated, %third : f32
    %minus = arith.negf %residual : f32
    %result = arith.addf %both, %minus : f32
    linalg.yield %result : f32
  } -> !x
  %empty = tensor.empty() : !groups
  %regrouped = linalg.generic {indexing_maps = [#grouped],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]}
      outs(%empty : !groups) {
  ^bb0(%unread: f32):
    %b = linalg.index 0 : index
    %i = linalg.index 1 : index
    %g = linalg.index 2 : index
    %n = linalg.index 3 : index
    %d = linalg.index 4 : index
    %h = arith.addi %g, %n : index
    %y = tensor.extract %cleared[%b, %i, %h, %d] : !x
    %result = arith.mulf %y, %three : f32
    linalg.yield %result : f32
  } -> !groups
  return %regrouped : !groups
}
