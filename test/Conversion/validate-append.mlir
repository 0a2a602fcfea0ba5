// `validate` says that it leaves an append out.
// RUN: flash-opt %s --flash-to-runtime='device=cuda device-buffers validate' --verify-diagnostics -o %t.out

!new = memref<2x1x2x8xf16>
!pool = memref<3x4x2x8xf16>
func.func @append(%new: !new, %pool: !pool, %table: memref<2x1xi32>, %lengths: memref<2xi32>) {
  // expected-warning@+1 {{validate does not cover flash.cache_append}}
  flash.cache_append %new, %pool layout<bshd>
      pages(%table : memref<2x1xi32>, lengths %lengths : memref<2xi32>) : !new, !pool
  return
}
