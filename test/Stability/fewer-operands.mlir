// An op that was stored before its last operands existed has a shorter list of segment sizes.
// RUN: flash-opt %s | FileCheck %s

!x = tensor<2x4x5x8xf32>

// CHECK-COUNT-2: flash.attention %arg0, %arg0, %arg0 layout<bhsd> runtime_scale(%arg1 : tensor<f32>) :
func.func @as_property_or_attribute(%x: !x, %scale: tensor<f32>) {
  %0 = "flash.attention"(%x, %x, %x, %scale)
      <{layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 1>}>
      : (!x, !x, !x, tensor<f32>) -> !x
  %1 = "flash.attention"(%x, %x, %x, %scale)
      {layout = #flash.layout<bhsd>, operandSegmentSizes = array<i32: 1, 1, 1, 1>}
      : (!x, !x, !x, tensor<f32>) -> !x
  return
}
