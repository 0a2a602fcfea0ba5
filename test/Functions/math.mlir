// The derivative of each op agrees with differences, and the kernel's own formulas with the library's.
// RUN: flash-opt %s --flash-backward=functions=main -o %t.mlir
// RUN: flash-run -O0 --seed 1 --check %t.mlir --entry main
// RUN: %python %S/../Transforms/Backward/Inputs/differences.py %t.mlir %t main 0
!x = tensor<1x2x9x8xf32>
func.func @main(%x: !x) -> !x {
  %y = flash.attention %x, %x, %x layout<bhsd> : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    %two = arith.constant 2.0 : f32
    %positive = math.fma %s, %s, %two : f32
    %0 = math.log %positive : f32
    %1 = math.log1p %0 : f32
    %2 = math.sqrt %1 : f32
    %3 = math.exp %2 : f32
    %4 = math.log2 %3 : f32
    %5 = math.expm1 %4 : f32
    %6 = math.log10 %5 : f32
    %7 = math.exp2 %6 : f32
    %8 = math.rsqrt %7 : f32
    %9 = math.powf %positive, %8 : f32
    %10 = arith.divf %s, %9 : f32
    %11 = math.erf %10 : f32
    %12 = math.sin %s : f32
    %13 = math.cos %12 : f32
    %14 = math.atan %13 : f32
    %15 = arith.negf %14 : f32
    %16 = arith.subf %11, %15 : f32
    %score = arith.mulf %16, %two : f32
    flash.yield %score : f32
  }
  return %y : !x
}
