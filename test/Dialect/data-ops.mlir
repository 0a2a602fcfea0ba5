// RUN: flash-opt %s --mlir-print-op-generic | flash-opt --emit-bytecode | flash-opt | FileCheck %s

// CHECK-LABEL: @tokens
// CHECK: %tokens, %slots, %starts, %longest = flash.index_tokens %arg1 : tensor<2x5xi1>
// CHECK: flash.unpad %arg0, %tokens axes [0, 2] : {{.*}} -> tensor<?x4x8xf32>
// CHECK: flash.pad %{{.*}}, %slots : {{.*}} -> tensor<2x5x4x8xf32>
func.func @tokens(%x: tensor<2x4x5x8xf32>, %valid: tensor<2x5xi1>) -> tensor<3xi32> {
  %tokens, %slots, %starts, %longest = flash.index_tokens %valid : tensor<2x5xi1>
  %0 = flash.unpad %x, %tokens axes [0, 2] : tensor<2x4x5x8xf32>, tensor<?x2xi32> -> tensor<?x4x8xf32>
  %1 = flash.pad %0, %slots : tensor<?x4x8xf32>, tensor<2x5xi32> -> tensor<2x5x4x8xf32>
  return %starts : tensor<3xi32>
}

// CHECK-LABEL: @repeat
// CHECK: flash.repeat_kv %arg0 axis 1 times 3 : tensor<?x2x5x8xf16> -> tensor<?x6x5x8xf16>
func.func @repeat(%k: tensor<?x2x5x8xf16>) {
  %0 = flash.repeat_kv %k axis 1 times 3 : tensor<?x2x5x8xf16> -> tensor<?x6x5x8xf16>
  return
}

// CHECK-LABEL: @merge
// CHECK: flash.merge outputs(%arg0, %arg0 : {{.*}}) lses(%arg1, %arg1 : {{.*}}) layout<thd> sinks(%arg2
func.func @merge(%out: tensor<5x4x8xf16>, %lse: tensor<4x5xf32>, %sinks: tensor<4xf32>) {
  %0:2 = flash.merge outputs(%out, %out : tensor<5x4x8xf16>, tensor<5x4x8xf16>)
      lses(%lse, %lse : tensor<4x5xf32>, tensor<4x5xf32>) layout<thd> sinks(%sinks : tensor<4xf32>)
  return
}

// CHECK-LABEL: @append
// CHECK: flash.cache_append %arg0, %arg1 layout<thd, bshd> starts(%arg2 : {{.*}}) pages(%arg3 : {{.*}}, lengths %arg4
func.func @append(%new: tensor<5x2x8xf32>, %cache: tensor<9x4x2x8xf32>, %starts: tensor<3xi32>,
                  %table: tensor<2x3xi32>, %lengths: tensor<2xi32>) {
  %0 = flash.cache_append %new, %cache layout<thd, bshd> starts(%starts : tensor<3xi32>)
      pages(%table : tensor<2x3xi32>, lengths %lengths : tensor<2xi32>)
      : tensor<5x2x8xf32>, tensor<9x4x2x8xf32> -> tensor<9x4x2x8xf32>
  return
}
