// Functions on the card's own pointers, in a captured graph. This is ../Conversion/device-buffers.mlir
// with the causal mask as a function, which reads the table of starts on the card.
// REQUIRES: cuda
// RUN: flash-opt %s --flash-pipeline='target=sm_80 device-buffers' | mlir-translate --mlir-to-llvmir \
// RUN:   | llc -O0 --relocation-model=pic --filetype=obj -o %t.o
// RUN: %cc %S/../Conversion/Inputs/embedder.c %t.o -L%libs -Wl,-rpath,%libs -lflashrt -lflashhost -ldl -lm -o %t
// RUN: flash-sim --arch sm_80 -- %t | FileCheck %s
// CHECK: matches

// RUN: sed 's/ {flash.workspace}//' %s | not flash-opt --flash-pipeline=device-buffers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=WORKSPACE
// WORKSPACE: error: 'flash.varlen_attention' op on device buffers needs a workspace

!x = memref<?x2x64xf16>
!qkv = memref<?x3x2x64xf16>
!q = memref<?x2x64xf16, strided<[384, 64, 1]>>
!k = memref<?x2x64xf16, strided<[384, 64, 1], offset: 128>>
!v = memref<?x2x64xf16, strided<[384, 64, 1], offset: 256>>
!starts = memref<?xi32>

func.func @layer(%qkv: !qkv, %starts: !starts, %longest: index, %out: !x, %lse: memref<2x?xf32>,
                 %dq: !x, %dk: !x, %dv: !x, %stream: !llvm.ptr {flash.stream},
                 %workspace: memref<?xi8> {flash.workspace}) attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %qkv, %c0 : !qkv
  %q = memref.subview %qkv[0, 0, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !q
  %k = memref.subview %qkv[0, 1, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !k
  %v = memref.subview %qkv[0, 2, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !v
  flash.varlen_attention %q, %k, %v layout<thd> into(%out : !x) lse_into(%lse : memref<2x?xf32>)
      queries(%starts : !starts, max %longest) keys(%starts : !starts, max %longest)
      captures(%starts : !starts) : !q, !k, !v functions(%s, %b, %h, %i, %j) {
    %first = flash.read 0[%b] : i32
    %before = arith.index_cast %first : i32 to index
    %query = arith.addi %before, %i : index
    %key = arith.addi %before, %j : index
    %visible = arith.cmpi sle, %key, %query : index
    flash.yield %visible : i1
  }
  flash.attention_grad %q, %k, %v layout<thd> saved(%out, %lse : !x, memref<2x?xf32>)
      grad_output(%q : !q) query_into(%dq : !x) key_into(%dk : !x) value_into(%dv : !x)
      queries(%starts : !starts, max %longest) keys(%starts : !starts, max %longest)
      : !q, !k, !v functions(%s, %b, %h, %i, %j) {
    %visible = arith.cmpi sle, %j, %i : index
    flash.yield %visible : i1
  }
  return
}
