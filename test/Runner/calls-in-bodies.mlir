// A call may write anywhere, so a body that holds one runs in order, on one thread.

// RUN: flash-opt %s --flash-host-outline-kernels \
// RUN:   | FileCheck %s --implicit-check-not=flash_host_parallel_for
// CHECK: call @flash_kernel

func.func private @count(memref<i64>) -> i64

func.func @main(%counter: memref<i64>, %numbers: memref<1000000xi64>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%numbers : memref<1000000xi64>) {
  ^body(%unused: i64):
    %next = func.call @count(%counter) : (memref<i64>) -> i64
    linalg.yield %next : i64
  }
  return
}
