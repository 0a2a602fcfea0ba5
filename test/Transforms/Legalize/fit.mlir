// RUN: flash-opt %s --flash-legalize 2>&1 | FileCheck %s --check-prefixes=WIDE,CPU
// RUN: flash-opt %s --flash-legalize=target=sm_80 | FileCheck %s --check-prefix=AMPERE
// RUN: flash-opt %s --flash-legalize=withhold=grouped-heads,window 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: flash-opt %s --flash-legalize=withhold=kernels 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: not flash-opt %s --flash-legalize=strict 2>&1 | FileCheck %s --check-prefix=STRICT
// RUN: not flash-opt %s --flash-legalize=target=sm_70 2>&1 | FileCheck %s --check-prefix=TARGET
// RUN: not flash-opt %s --flash-legalize=withhold=windows 2>&1 | FileCheck %s --check-prefix=FEATURE

// Whatever is done to the ops, their results stay.
// RUN: flash-run -O0 --seed 1 --check %s
// RUN: flash-run -O0 --seed 1 --check %s --device reference --pipeline-options target=sm_80
// RUN: flash-run -O0 --seed 1 --check %s --pipeline-options withhold=grouped-heads

// WIDE: remark: flash.attention is decomposed: no kernel for cpu takes key and value widths of 1032 and 1032; the limits are 1024 and 1024
// STRICT: error: flash.attention does not fit: no kernel for cpu takes key and value widths of 1032
// TARGET: error: unknown target 'sm_70'; choose from cpu, sm_75, sm_80
// FEATURE: error: unknown feature 'windows'; choose from kernels, grouped-heads, causal, window

// CPU-LABEL: func.func @main
// CPU-NEXT: flash.attention %arg0, %arg1, %arg2
// CPU-NEXT: flash.attention %arg0, %arg0, %arg0
// CPU-NOT: flash.

// AMPERE-COUNT-3: tensor.pad
// AMPERE: flash.attention {{.*}} scale(0.2236{{.*}}) : tensor<1x9x4x24xf16>, tensor<1x9x2x24xf16>, tensor<1x9x2x8xf16>
// AMPERE: tensor.extract_slice {{.*}} to tensor<1x9x4x6xf16>

// OLD: remark: flash.attention is decomposed: it needs 'window', which is withheld
// OLD-LABEL: func.func @main
// OLD-COUNT-2: flash.repeat_kv
// OLD-NEXT: flash.attention
// OLD-NOT: flash.

// NONE-COUNT-3: is decomposed: kernels are withheld
// NONE-LABEL: func.func @main
// NONE-NOT: flash.

!q = tensor<1x9x4x20xf16>
!k = tensor<1x9x2x20xf16>
!v = tensor<1x9x2x6xf16>
!out = tensor<1x9x4x6xf16>
!wide = tensor<1x3x1x1032xf32>

func.func @main(%q: !q, %k: !k, %v: !v, %wide: !wide) -> (!out, !q, !wide) {
  %0 = flash.attention %q, %k, %v layout<bshd> : !q, !k, !v -> !out
  %1 = flash.attention %q, %q, %q layout<bshd> window<left = 2> : !q, !q, !q -> !q
  %2 = flash.attention %wide, %wide, %wide layout<bshd> scale(0.01) : !wide, !wide, !wide -> !wide
  return %0, %1, %2 : !out, !q, !wide
}
