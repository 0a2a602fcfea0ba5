// REQUIRES: cuda, runner
// Functions are compiled to PTX and spliced into each family of kernels. `strict` forbids a fallback.
// RUN: rm -rf %t && mkdir %t
// RUN: flash-opt %s --flash-backward=functions=tables,math -o %t/all.mlir
// RUN: flash-opt %t/all.mlir --flash-legalize='target=sm_80 strict' | FileCheck %s --check-prefix=KEPT
// KEPT-NOT: {{bias|boolean_mask}}
// KEPT-COUNT-3: flash.yield

// DEFINE: %{on} = flash-run -O0 --seed 1 --check --device cuda --pipeline-options strict=true
// RUN: flash-sim --arch sm_80 --save-ptx %t/sm_80 -- %{on} %t/all.mlir --entry tables_backward
// RUN: flash-sim --arch sm_75 --save-ptx %t/sm_75 -- %{on} %t/all.mlir --entry math_backward
// RUN: flash-sim --arch sm_75 -- %{on} %s --entry tables
// RUN: env FLASHRT_CUDA_KERNEL=tall flash-sim --arch sm_80 -- %{on} %s --entry tables
// RUN: env FLASHRT_CUDA_KERNEL=hopper flash-sim --arch sm_90 --save-ptx %t/sm_90a -- %{on} %s --entry tables
// RUN: flash-opt %S/math.mlir --flash-backward=functions=main | flash-sim -- %{on} - --entry main_backward
// RUN: flash-sim -- %{on} %s --entry integers
// RUN: flash-sim --save-ptx %t/sm_86 -- %{on} %s --entry types
// RUN: flash-sim -- %{on} %S/forward.mlir --entry both --shape 2x4x150x8 --shape 2x2x300x8 --shape 4x450
// RUN: flash-sim -- %{on} %S/forward.mlir --entry blocks
// RUN: flash-sim -- %{on} %S/forward.mlir --entry wraps
// RUN: flash-sim -- %{on} %S/forward.mlir --entry ragged
// RUN: flash-sim -- %{on} %S/forward.mlir --entry halves

// The real assembler takes the spliced text, and keeps Hopper's products in flight.
// RUN: %python %S/../Runtime/cuda/assemble.py %ptxas %t/sm_75/plain.ptx %t/sm_90a/hopper_64.ptx \
// RUN:   %t/sm_80/ampere_64_dcaptures.ptx %t/sm_86/bound_tiles.ptx %t/sm_86/map_tiles.ptx

// The sums do not depend on the order in which warps run.
// DEFINE: %{run} = flash-run -O0 --seed 1 --device cuda %t/all.mlir --entry tables_backward --output %t/0.npy --output %t/1.npy
// RUN: flash-sim --seed 1 -- %{run} --output %t/one.npy
// RUN: flash-sim --seed 2 -- %{run} --output %t/two.npy
// RUN: cmp %t/one.npy %t/two.npy

// A table that is too short, or empty, is an error. The simulator would stop at a wild read.
// DEFINE: %{short} = not flash-sim -- flash-run -O0 --device cuda %S/forward.mlir --entry both --shape 2x4x9x8 --shape 2x2x20x8
// RUN: %{short} --shape 4x5 2>&1 | FileCheck %s --check-prefix=RANGE
// RUN: %{short} --shape 4x0 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: error: {{.*}}reads outside a capture

// A card has no C library, so these are stored or decomposed.
// RUN: sed s/math.atan/math.cbrt/ %S/math.mlir > %t/library.mlir
// RUN: flash-opt %t/library.mlir --flash-legalize=target=sm_80 2>&1 | FileCheck %s --check-prefix=LIBRARY
// RUN: not flash-opt %t/library.mlir --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --flash-to-runtime=device=cuda 2>&1 | FileCheck %s --check-prefix=LIBRARY
// LIBRARY: 'math.cbrt', which cannot be compiled for a card

!q = tensor<2x2x140x64xf16>
!k = tensor<2x1x200x64xf16>
func.func @tables(%q: !q, %k: !k, %table: tensor<2x33xf32>, %gate: tensor<2x200xf32>) -> !q {
  %0 = flash.attention %q, %k, %k layout<bhsd>
      captures(%table, %gate : tensor<2x33xf32>, tensor<2x200xf32>) : !q, !k, !k -> !q
      functions(%s, %b, %h, %i, %j) {
    %zero = arith.constant 0 : index
    %reach = arith.constant 16 : index
    %last = arith.constant 32 : index
    %ahead = arith.subi %j, %i : index
    %shifted = arith.addi %ahead, %reach : index
    %above = arith.maxsi %shifted, %zero : index
    %bucket = arith.minsi %above, %last : index
    %term = flash.read 0[%h, %bucket] : f32
    %of_query = flash.read 1[%b, %i] : f32
    %of_key = flash.read 1[%b, %j] : f32
    %decay = arith.subf %of_query, %of_key : f32
    %sum = arith.addf %s, %term : f32
    %bent = math.tanh %sum : f32
    %score = arith.addf %bent, %decay : f32
    %visible = arith.cmpi slt, %ahead, %last : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !q
}

!x = tensor<1x2x9x8xf32>
func.func @math(%x: !x, %gain: tensor<bf16>) -> !x {
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%gain : tensor<bf16>) : !x, !x, !x -> !x
      functions(%s, %b, %h, %i, %j) {
    %two = arith.constant 2.0 : f32
    %exponent = arith.constant -1.5 : f32
    %positive = math.fma %s, %s, %two : f32
    %0 = math.log %positive : f32
    %1 = math.log1p %0 : f32
    %2 = math.sqrt %1 : f32
    %3 = math.exp %2 : f32
    %4 = math.rsqrt %3 : f32
    %5 = math.powf %4, %exponent : f32
    %6 = arith.divf %s, %5 : f32
    %7 = math.erf %6 : f32
    %8 = math.powf %7, %two : f32
    %9 = arith.minimumf %s, %8 : f32
    %short = flash.read 0[] : bf16
    %square = arith.mulf %short, %short : bf16
    %factor = arith.extf %square : bf16 to f32
    %10 = arith.mulf %9, %factor : f32
    %three = arith.constant 3.0 : f32
    %key = arith.index_cast %j : index to i64
    %real = arith.sitofp %key : i64 to f32
    %third = arith.divf %real, %three : f32
    %step = math.floor %third : f32
    %score = arith.addf %10, %step : f32
    flash.yield %score : f32
  }
  return %y : !x
}

// Only arithmetic that fits is done in 32 bits, and bounds on products take 128.
func.func @integers(%q: !q, %k: !k, %seed: tensor<i64>) -> !q {
  %0 = flash.attention %q, %k, %k layout<bhsd> captures(%seed : tensor<i64>) : !q, !k, !k -> !q
      functions(%s, %b, %h, %i, %j) {
    %query = arith.index_cast %i : index to i64
    %key = arith.index_cast %j : index to i64
    %given = flash.read 0[] : i64
    %large = arith.constant 2654435761 : i64
    %word = arith.constant 4294967295 : i64
    %seven = arith.constant 7 : i64
    %two = arith.constant 2 : i64
    %factor = arith.addi %given, %large : i64
    %spread = arith.muli %query, %factor : i64
    %mixed = arith.muli %spread, %key : i64
    %low = arith.andi %mixed, %word : i64
    %rest = arith.remsi %low, %seven : i64
    %is_drawn = arith.cmpi slt, %rest, %two : i64
    %is_early = arith.cmpi slt, %mixed, %large : i64
    %visible = arith.ori %is_drawn, %is_early : i1
    flash.yield %visible : i1
  }
  return %0 : !q
}

// Every width of number, and bounds that need a carry.
!row = tensor<1x1x90x8xf32>
func.func @types(%x: !row, %bytes: tensor<90xi8>, %halves: tensor<90xf16>, %doubles: tensor<90xf64>) -> !row {
  %0 = flash.attention %x, %x, %x layout<bhsd>
      captures(%bytes, %halves, %doubles : tensor<90xi8>, tensor<90xf16>, tensor<90xf64>)
      : !row, !row, !row -> !row functions(%s, %b, %h, %i, %j) {
    %three = arith.constant 3 : i8
    %byte = flash.read 0[%i] : i8
    %narrow = arith.index_cast %j : index to i8
    %wrapped = arith.muli %byte, %narrow : i8
    %quotient = arith.floordivsi %wrapped, %three : i8
    %rest = arith.remui %quotient, %three : i8
    %turned = arith.shrsi %wrapped, %rest : i8
    %is_small = arith.cmpi slt, %turned, %three : i8

    %half = flash.read 1[%i] : f16
    %other = flash.read 1[%j] : f16
    %ratio = arith.divf %half, %other : f16
    %size = math.absf %ratio : f16
    %whole = math.round %size : f16
    %least = arith.minnumf %whole, %half : f16
    %signed = math.copysign %least, %other : f16
    %brain = arith.sitofp %turned : i8 to bf16
    %opposite = arith.negf %brain : bf16
    %widened = arith.extf %signed : f16 to f64
    %also = arith.extf %opposite : bf16 to f64

    %double = flash.read 2[%j] : f64
    %square = math.fma %double, %double, %widened : f64
    %greatest = arith.maximumf %square, %also : f64
    %positive = math.absf %greatest : f64
    %root = math.sqrt %positive : f64
    %rounded = math.round %root : f64
    %even = math.roundeven %rounded : f64
    %is_finite = math.isfinite %even : f64
    %count = arith.fptosi %even : f64 to i64
    %reach = arith.index_cast %count : i64 to index

    %side = arith.constant 9 : index
    %line = arith.divsi %i, %side : index
    %column = arith.ceildivsi %j, %side : index
    %apart = arith.subi %line, %column : index
    %distance = math.absi %apart : index
    %is_near = arith.cmpi sle, %distance, %reach : index
    %either = arith.xori %is_near, %is_small : i1
    %visible = arith.andi %either, %is_finite : i1
    flash.yield %visible : i1
  }
  return %0 : !row
}
