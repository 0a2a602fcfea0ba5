// flash.unpad, flash.cache_append and flash.pad on memrefs run in host memory, and in the card's,
// which the simulator keeps out of the CPU's reach.
// REQUIRES: runner
// DEFINE: %{build} = mlir-translate --mlir-to-llvmir | llc -O0 --relocation-model=pic --filetype=obj -o %t.o \
// DEFINE:   && %cc %S/Inputs/tokens.c %t.o -L%libs -Wl,-rpath,%libs -lflashrt -lflashhost -ldl -o %t

// RUN: flash-opt %s --flash-pipeline | %{build}
// RUN: %t | FileCheck %s
// RUN: not %t bad 2>&1 | FileCheck %s --check-prefixes=STOPS,BAD
// CHECK: matches
// STOPS: flash.cache_append at {{.*}}: the runtime failed:
// BAD: sequence 1: its page 0 has id 9 but page_count is 3

// RUN: %if cuda %{ flash-opt %s --flash-pipeline=device-buffers | %{build} -DON_CARD %}
// RUN: %if cuda %{ flash-sim -- %t | FileCheck %s %}
// RUN: %if cuda %{ not flash-sim -- %t bad 2>&1 | FileCheck %s --check-prefix=BAD --implicit-check-not=flash.cache %}
// RUN: %if cuda %{ flash-opt %s --flash-pipeline='device-buffers validate' | %{build} -DON_CARD %}
// RUN: %if cuda %{ not flash-sim -- %t bad 2>&1 | FileCheck %s --check-prefixes=STOPS,BAD %}

!padded = memref<3x2x2x4xf32>
!packed = memref<4x2x4xf32>
!pool = memref<3x4x2x4xi8>
!scales = memref<3x2x4xf32>
func.func @move(%padded: !padded, %tokens: memref<4x2xi32>, %packed: !packed, %slots: memref<2x3xi32>,
                %again: !padded, %starts: memref<3xi32>, %table: memref<2x1xi32>, %lengths: memref<2xi32>,
                %pool: !pool, %scales: !scales, %stream: !llvm.ptr {flash.stream})
    attributes {llvm.emit_c_interface} {
  flash.unpad %padded, %tokens axes [1, 0] into(%packed : !packed) : !padded, memref<4x2xi32>
  flash.cache_append %packed, %pool layout<thd, bshd> starts(%starts : memref<3xi32>) scales_into(%scales : !scales)
      pages(%table : memref<2x1xi32>, lengths %lengths : memref<2xi32>) : !packed, !pool
  flash.pad %packed, %slots axes [1, 0] into(%again : !padded) : !packed, memref<2x3xi32>
  return
}
