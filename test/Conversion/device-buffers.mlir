// Compiled code runs on the card's pointers and on a stream of the caller's. The one allocation and
// the two copies are those that Inputs/embedder.c makes itself.
// REQUIRES: cuda

// DEFINE: %{build} = mlir-translate --mlir-to-llvmir | llc -O0 --relocation-model=pic --filetype=obj -o %t.o \
// DEFINE:   && %cc %S/Inputs/embedder.c %t.o -L%libs -Wl,-rpath,%libs -lflashrt -lflashhost -ldl -lm -o %t

// RUN: flash-opt %s --flash-pipeline='target=sm_80 device-buffers' | %{build}
// RUN: flash-sim --arch sm_80 --stats-json %t.json -- %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATS < %t.json
// CHECK: matches
// STATS-DAG: "allocations": 1{{[^0-9]|$}}
// STATS-DAG: "copies_to_device": 1{{[^0-9]|$}}
// STATS-DAG: "copies_to_host": 1{{[^0-9]|$}}
// STATS-DAG: "graph_launches": 1{{[^0-9]|$}}
// STATS-DAG: "tensor_core_instructions": {{[1-9]}}

// RUN: flash-opt %s --flash-pipeline='target=sm_80 device-buffers validate' | %{build}
// RUN: not flash-sim --arch sm_80 -- %t bad-table 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: flash.varlen_attention at {{.*}}: the runtime failed: {{.*}}sequence 1

// RUN: sed 's/ {flash.workspace}//' %s | not flash-opt --flash-pipeline=device-buffers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=WORKSPACE
// WORKSPACE: error: 'flash.attention_grad' op on device buffers needs a workspace

!x = memref<?x2x64xf16>
!qkv = memref<?x3x2x64xf16>
!q = memref<?x2x64xf16, strided<[384, 64, 1]>>
!k = memref<?x2x64xf16, strided<[384, 64, 1], offset: 128>>
!v = memref<?x2x64xf16, strided<[384, 64, 1], offset: 256>>

func.func @layer(%qkv: !qkv, %starts: memref<?xi32>, %longest: index, %out: !x,
                 %lse: memref<2x?xf32>, %dq: !x, %dk: !x, %dv: !x,
                 %stream: !llvm.ptr {flash.stream}, %workspace: memref<?xi8> {flash.workspace})
    attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %tokens = memref.dim %qkv, %c0 : !qkv
  %q = memref.subview %qkv[0, 0, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !q
  %k = memref.subview %qkv[0, 1, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !k
  %v = memref.subview %qkv[0, 2, 0, 0] [%tokens, 1, 2, 64] [1, 1, 1, 1] : !qkv to !v
  flash.varlen_attention %q, %k, %v layout<thd> mask<causal> into(%out : !x) lse_into(%lse : memref<2x?xf32>)
      queries(%starts : memref<?xi32>, max %longest) keys(%starts : memref<?xi32>, max %longest)
      : !q, !k, !v
  flash.attention_grad %q, %k, %v layout<thd> saved(%out, %lse : !x, memref<2x?xf32>)
      grad_output(%q : !q) mask<causal> query_into(%dq : !x) key_into(%dk : !x) value_into(%dv : !x)
      queries(%starts : memref<?xi32>, max %longest) keys(%starts : memref<?xi32>, max %longest)
      : !q, !k, !v
  return
}
