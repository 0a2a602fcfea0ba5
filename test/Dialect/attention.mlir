// RUN: flash-opt %s --mlir-print-op-generic | flash-opt --emit-bytecode | flash-opt | FileCheck %s

// CHECK-LABEL: @plain
// CHECK: flash.attention %arg0, %arg0, %arg0 layout<bshd> : tensor<2x5x4x8xf16>, {{.*}} -> tensor<2x5x4x8xf16>
func.func @plain(%x: tensor<2x5x4x8xf16>) -> tensor<2x5x4x8xf16> {
  %0 = flash.attention %x, %x, %x layout<bshd> mask<none> align<top_left>
      : tensor<2x5x4x8xf16>, tensor<2x5x4x8xf16>, tensor<2x5x4x8xf16> -> tensor<2x5x4x8xf16>
  return %0 : tensor<2x5x4x8xf16>
}

// CHECK-LABEL: @attributes
// CHECK: layout<query = sbhd, key = bhds, value = bhsd, result = bshd> mask<causal> align<bottom_right>
// CHECK-SAME: window<left = 3> scale(1.250000e-01) cap(3.000000e+01) empty_rows<fill(-3.40282347E+38)>
// CHECK-SAME: -> tensor<2x?x4x16xf32>, tensor<2x4x?xf32>
func.func @attributes(%q: tensor<?x2x4x8xf32>, %k: tensor<2x2x8x?xf32>, %v: tensor<2x2x?x16xf32>) {
  %0:2 = flash.attention %q, %k, %v layout<query = sbhd, key = bhds, value = bhsd, result = bshd>
      mask<causal> align<bottom_right> window<left = 3> scale(0.125) cap(30.0)
      empty_rows<fill(-3.40282347E+38)>
      : tensor<?x2x4x8xf32>, tensor<2x2x8x?xf32>, tensor<2x2x?x16xf32>
      -> tensor<2x?x4x16xf32>, tensor<2x4x?xf32>
  return
}

// CHECK-LABEL: @operands
// CHECK: runtime_scale(%arg1 : tensor<f32>) slopes(%arg2 : {{[^)]*}}) bias(%arg3 : {{[^)]*}}) sinks(%arg4 : {{[^)]*}})
// CHECK-SAME: offsets(%arg5 : {{[^)]*}}) query_valid(%arg6 : {{[^)]*}}) key_valid(%arg6 : {{[^)]*}})
// CHECK-SAME: query_segments(%arg7 : {{[^)]*}}) key_segments(%arg7 : {{[^)]*}}) boolean_mask(%arg8 : {{[^)]*}})
func.func @operands(%x: tensor<2x4x5x8xbf16>, %scale: tensor<f32>, %slopes: tensor<1x4xf32>,
                    %bias: tensor<1x4x1x5xf16>, %sinks: tensor<4xf32>, %offsets: tensor<1xi64>,
                    %valid: tensor<2x5xi1>, %ids: tensor<2x5xi32>, %mask: tensor<2x1x5x5xi1>) {
  %0 = flash.attention %x, %x, %x layout<bhsd>
      runtime_scale(%scale : tensor<f32>) slopes(%slopes : tensor<1x4xf32>)
      bias(%bias : tensor<1x4x1x5xf16>) sinks(%sinks : tensor<4xf32>)
      offsets(%offsets : tensor<1xi64>) boolean_mask(%mask : tensor<2x1x5x5xi1>)
      query_valid(%valid : tensor<2x5xi1>) key_valid(%valid : tensor<2x5xi1>)
      query_segments(%ids : tensor<2x5xi32>) key_segments(%ids : tensor<2x5xi32>)
      : tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16>, tensor<2x4x5x8xbf16> -> tensor<2x4x5x8xbf16>
  return
}

// CHECK-LABEL: @buffers
// CHECK: into(%arg1 : memref<2x4x5x8xf32>) lse_into(%arg2 : memref<2x4x5xf32>)
func.func @buffers(%x: memref<2x4x5x8xf32>, %out: memref<2x4x5x8xf32>, %lse: memref<2x4x5xf32>) {
  flash.attention %x, %x, %x layout<bhsd> into(%out : memref<2x4x5x8xf32>)
      lse_into(%lse : memref<2x4x5xf32>)
      : memref<2x4x5x8xf32>, memref<2x4x5x8xf32>, memref<2x4x5x8xf32>
  return
}

// CHECK-LABEL: @packed
// CHECK: layout<thd> queries(%arg1 : tensor<3xi32>, max %arg2) keys(%arg1 : tensor<3xi32>, max %arg2)
func.func @packed(%x: tensor<?x4x8xf32>, %starts: tensor<3xi32>, %max: index) {
  %0:2 = flash.varlen_attention %x, %x, %x layout<thd>
      queries(%starts : tensor<3xi32>, max %max) keys(%starts : tensor<3xi32>, max %max)
      : tensor<?x4x8xf32>, tensor<?x4x8xf32>, tensor<?x4x8xf32> -> tensor<?x4x8xf32>, tensor<4x?xf32>
  return
}

// CHECK-LABEL: @paged
// CHECK: layout<thd, bshd> queries({{.*}}) pages(%arg4 : tensor<2x3xi32>, lengths %arg5 : tensor<2xi64>)
func.func @paged(%q: tensor<7x4x8xf32>, %pool: tensor<9x16x2x8xf32>, %starts: tensor<3xi32>,
                 %max: index, %table: tensor<2x3xi32>, %lengths: tensor<2xi64>) {
  %0 = flash.paged_attention %q, %pool, %pool layout<thd, bshd>
      queries(%starts : tensor<3xi32>, max %max)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi64>)
      : tensor<7x4x8xf32>, tensor<9x16x2x8xf32>, tensor<9x16x2x8xf32> -> tensor<7x4x8xf32>
  return
}

// CHECK-LABEL: @torch_mlir
// CHECK: "tm_tensor.attention"
func.func @torch_mlir(%x: tensor<2x5x8xf32>) {
  %0 = "tm_tensor.attention"(%x, %x, %x, %x) <{operandSegmentSizes = array<i32: 3, 1>}>
      : (tensor<2x5x8xf32>, tensor<2x5x8xf32>, tensor<2x5x8xf32>, tensor<2x5x8xf32>) -> tensor<2x5x8xf32>
  return
}
