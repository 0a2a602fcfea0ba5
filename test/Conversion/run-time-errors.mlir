// A fault that only the running program can see ends it with the reason, and with no output.
// RUN: rm -f %t.npy
// DEFINE: %{fails} = not flash-run -O0 --seed 1 %s --output %t.npy

// RUN: %{fails} --entry sizes --shape 1x4x5x8 --shape 1x2x6x8 --shape 1x7 2>&1 | FileCheck %s --check-prefix=SIZES
// RUN: %{fails} --entry sizes --shape 1x4x5x8 --shape 1x2x6x8 --shape 1x7 --no-fuse 2>&1 | FileCheck %s --check-prefix=SIZES
// RUN: %{fails} --entry sizes --shape 1x4x5x8 --shape 1x3x6x8 --shape 1x6 2>&1 | FileCheck %s --check-prefix=HEADS
// SIZES: flash.attention at {{.*}}run-time-errors.mlir:[[@LINE+4]]: key count differs between key and key_valid
// HEADS: query heads are not a multiple of key heads
!any = tensor<1x?x?x8xf32>
func.func @sizes(%q: !any, %k: !any, %valid: tensor<1x?xi1>) -> !any {
  %0 = flash.attention %q, %k, %k layout<bhsd> key_valid(%valid : tensor<1x?xi1>)
      : !any, !any, !any -> !any
  return %0 : !any
}

// RUN: %{fails} --entry starts 2>&1 | FileCheck %s --check-prefix=STARTS
// RUN: %{fails} --entry starts --no-fuse 2>&1 | FileCheck %s --check-prefix=DECOMPOSED-STARTS
// STARTS: flash.varlen_attention at {{.*}}: the runtime failed: {{.*}}sequence 1
// DECOMPOSED-STARTS: query_starts decreases (sequence 1)
!tokens = tensor<6x2x8xf32>
func.func @starts(%x: !tokens) -> !tokens {
  %starts = arith.constant dense<[0, 4, 3, 6]> : tensor<4xi32>
  %c6 = arith.constant 6 : index
  %0 = flash.varlen_attention %x, %x, %x layout<thd> queries(%starts : tensor<4xi32>, max %c6)
      keys(%starts : tensor<4xi32>, max %c6) : !tokens, !tokens, !tokens -> !tokens
  return %0 : !tokens
}

// RUN: %{fails} --entry pages 2>&1 | FileCheck %s --check-prefix=PAGES
// RUN: %{fails} --entry pages --no-fuse 2>&1 | FileCheck %s --check-prefix=POOL
// PAGES: flash.paged_attention at {{.*}}: the runtime failed: {{.*}}sequence 1
// POOL: page_table names a page outside the pool (sequence 1)
!new = tensor<2x1x2x8xf32>
!pool = tensor<3x4x2x8xf32>
func.func @pages(%q: !new, %pool: !pool) -> !new {
  %table = arith.constant dense<[[0, 1], [2, 3]]> : tensor<2x2xi32>
  %lengths = arith.constant dense<[8, 5]> : tensor<2xi32>
  %0 = flash.paged_attention %q, %pool, %pool layout<bshd>
      pages(%table : tensor<2x2xi32>, lengths %lengths : tensor<2xi32>) : !new, !pool, !pool -> !new
  return %0 : !new
}

// RUN: %{fails} --entry append 2>&1 | FileCheck %s --check-prefix=APPEND
// APPEND: flash.cache_append at {{.*}}: the runtime failed: sequence 1: its length of 5 does not fit the 4 slots
func.func @append(%new: !new, %pool: !pool) -> !pool {
  %table = arith.constant dense<[[0], [2]]> : tensor<2x1xi32>
  %lengths = arith.constant dense<[4, 5]> : tensor<2xi32>
  %0 = flash.cache_append %new, %pool layout<bshd>
      pages(%table : tensor<2x1xi32>, lengths %lengths : tensor<2xi32>) : !new, !pool -> !pool
  return %0 : !pool
}

// Two sequences may append to one page, but not to one slot of it.
// RUN: flash-run -O0 --seed 1 %s --entry shared_page --check
// RUN: %{fails} --entry shared_slot 2>&1 | FileCheck %s --check-prefix=CLASH
// RUN: %{fails} --entry shared_slot --no-fuse 2>&1 | FileCheck %s --check-prefix=CLASH
// RUN: %{fails} --entry repeated_page 2>&1 | FileCheck %s --check-prefix=CLASH
// CLASH: flash.cache_append at {{.*}} page_table sends two new tokens to one slot
func.func private @append_to(%new: !new, %pool: !pool, %lengths: tensor<2xi32>) -> !pool {
  %table = arith.constant dense<[[0, 1], [2, 1]]> : tensor<2x2xi32>
  %0 = flash.cache_append %new, %pool layout<bshd>
      pages(%table : tensor<2x2xi32>, lengths %lengths : tensor<2xi32>) : !new, !pool -> !pool
  return %0 : !pool
}
func.func @shared_page(%new: !new, %pool: !pool) -> !pool {
  %lengths = arith.constant dense<[5, 6]> : tensor<2xi32>
  %0 = call @append_to(%new, %pool, %lengths) : (!new, !pool, tensor<2xi32>) -> !pool
  return %0 : !pool
}
func.func @shared_slot(%new: !new, %pool: !pool) -> !pool {
  %lengths = arith.constant dense<[6, 6]> : tensor<2xi32>
  %0 = call @append_to(%new, %pool, %lengths) : (!new, !pool, tensor<2xi32>) -> !pool
  return %0 : !pool
}
func.func @repeated_page(%new: tensor<1x5x2x8xf32>, %pool: !pool) -> !pool {
  %table = arith.constant dense<1> : tensor<1x2xi32>
  %lengths = arith.constant dense<5> : tensor<1xi32>
  %0 = flash.cache_append %new, %pool layout<bshd>
      pages(%table : tensor<1x2xi32>, lengths %lengths : tensor<1xi32>) : tensor<1x5x2x8xf32>, !pool -> !pool
  return %0 : !pool
}

// Both ops and their gradients check their tables.
// RUN: flash-opt %s --flash-backward=functions=unpad_sequence,unpad_position,pad -o %t.mlir
// DEFINE: %{backward_fails} = not flash-run -O0 --seed 1 %t.mlir --output %t.npy

// RUN: %{fails} --entry unpad_sequence 2>&1 | FileCheck %s --check-prefix=SEQUENCE
// RUN: %{backward_fails} --entry unpad_sequence_backward 2>&1 | FileCheck %s --check-prefix=SEQUENCE
// SEQUENCE: flash.unpad at {{.*}}: tokens names a sequence outside the batch
!padded = tensor<2x3x4xf32>
!packed = tensor<2x4xf32>
func.func @unpad_sequence(%x: !padded) -> !packed {
  %tokens = arith.constant dense<[[0, 1], [-1, 1]]> : tensor<2x2xi32>
  %0 = flash.unpad %x, %tokens : !padded, tensor<2x2xi32> -> !packed
  return %0 : !packed
}

// RUN: %{fails} --entry unpad_position 2>&1 | FileCheck %s --check-prefix=POSITION
// RUN: %{backward_fails} --entry unpad_position_backward 2>&1 | FileCheck %s --check-prefix=POSITION
// POSITION: flash.unpad at {{.*}}: tokens names a position outside the sequence
func.func @unpad_position(%x: !padded) -> !packed {
  %tokens = arith.constant dense<[[2, 1], [0, 2]]> : tensor<2x2xi32>
  %0 = flash.unpad %x, %tokens axes [1, 0] : !padded, tensor<2x2xi32> -> !packed
  return %0 : !packed
}

// RUN: %{fails} --entry pad 2>&1 | FileCheck %s --check-prefix=SLOT
// RUN: %{backward_fails} --entry pad_backward 2>&1 | FileCheck %s --check-prefix=SLOT
// SLOT: flash.pad at {{.*}}: slots names a token beyond the packed ones
func.func @pad(%x: !packed) -> !padded {
  %slots = arith.constant dense<[[0, -1, -1], [1, 2, -1]]> : tensor<2x3xi32>
  %0 = flash.pad %x, %slots : !packed, tensor<2x3xi32> -> !padded
  return %0 : !padded
}

// RUN: not test -e %t.npy
