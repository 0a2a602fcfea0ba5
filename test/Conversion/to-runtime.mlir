// RUN: flash-opt %s --flash-to-runtime | FileCheck %s --check-prefixes=CHECK,HOST
// RUN: flash-opt %s --flash-to-runtime=device=cuda | FileCheck %s --check-prefix=STAGED
// RUN: flash-opt %s --flash-to-runtime='device=cuda device-buffers validate print-errors=false' \
// RUN:   | FileCheck %s --check-prefix=DEVICE --implicit-check-not=memref.load
// RUN: not flash-opt %s --flash-to-runtime=device=tpu 2>&1 | FileCheck %s --check-prefix=TPU
// RUN: not flash-opt %s --flash-to-runtime=device-buffers 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: not flash-opt %S/../Dialect/attention.mlir --flash-to-runtime='device=cuda device-buffers' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNREADY

// TPU: error: unknown device 'tpu'; choose from cpu, cuda, reference
// CPU: error: device-buffers needs device=cuda, not cpu
// UNREADY: error: 'flash.attention' op is on tensors; run --one-shot-bufferize first
// UNREADY: error: 'flash.attention' op on device buffers needs a stream

!q = memref<?x5x4x8xf16>
!k = memref<?x7x2x8xf16, strided<[?, 48, 8, 1], offset: 16>>

// CHECK-LABEL: func.func @dense
// CHECK: cf.assert {{.*}}to-runtime.mlir:[[@LINE+21]]: batch size differs between query and key"
// CHECK: %[[STACK:.*]] = llvm.intr.stacksave
// CHECK: %[[PARAMS:.*]] = llvm.alloca
// CHECK-NOT: memref.{{alloc|copy}}
// HOST: llvm.call @flashrt_attention_forward(%[[PARAMS]])
// HOST: scf.if
// HOST-NEXT: llvm.call @flashrt_last_error()
// CHECK: cf.assert {{.*}}the runtime failed" {flash.last_error}
// CHECK-NEXT: llvm.intr.stackrestore %[[STACK]]

// STAGED-LABEL: func.func @dense
// STAGED-NOT: llvm.store %arg3
// STAGED: llvm.call @flashrt_attention_forward_staged(

// DEVICE-LABEL: func.func @dense
// DEVICE: llvm.store %arg3
// DEVICE: memref.extract_aligned_pointer_as_index %arg4
// DEVICE: llvm.call @flashrt_attention_validate(
// DEVICE: llvm.call @flashrt_attention_forward(
func.func @dense(%q: !q, %k: !k, %out: !q, %stream: !llvm.ptr {flash.stream},
                 %workspace: memref<?xi8> {flash.workspace}) {
  flash.attention %q, %k, %k layout<bshd> mask<causal> into(%out : !q) : !q, !k, !k
  return
}

// CHECK-LABEL: func.func @append
// CHECK: cf.assert {{.*}}tokens, page_table and lengths differ in batch size
// CHECK-NOT: memref.{{alloc|load}}
// CHECK: llvm.call @flashrt_cache_append(
// STAGED: llvm.call @flashrt_cache_append(
// DEVICE-LABEL: func.func @append
// DEVICE: llvm.store %arg4
// DEVICE: llvm.call @flashrt_cache_append(
func.func @append(%new: !q, %cache: memref<9x16x4x8xf16>, %table: memref<?x3xi32>,
                  %lengths: memref<?xi32>, %stream: !llvm.ptr {flash.stream}) {
  flash.cache_append %new, %cache layout<bshd>
      pages(%table : memref<?x3xi32>, lengths %lengths : memref<?xi32>) : !q, memref<9x16x4x8xf16>
  return
}
