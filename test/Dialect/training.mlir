// RUN: flash-opt %s --split-input-file --verify-diagnostics --mlir-print-op-generic \
// RUN:   | flash-opt --split-input-file --canonicalize | FileCheck %s

// CHECK-LABEL: @dropout
// CHECK: :2 = flash.attention {{.*}} dropout(2.500000e-01, seed %arg1 : tensor<2xi64>) first_head(%arg2)
!x = tensor<2x4x5x8xf16>
!lse = tensor<2x4x5xf32>
func.func @dropout(%x: !x, %seed: tensor<2xi64>, %first: index) -> !lse {
  %out, %lse, %unused = flash.attention %x, %x, %x layout<bhsd> first_head(%first)
      dropout(0.25, seed %seed : tensor<2xi64>) : !x, !x, !x -> !x, !lse, tensor<2x4x5x5xf32>
  return %lse : !lse
}

// CHECK-LABEL: @unused_bias
// CHECK: %[[ALL:.*]]:4 = flash.attention_grad %arg0, %arg0, %arg0 layout<bhsd>
// CHECK-SAME: saved(%arg0, %arg1 : {{.*}}) grad_output(%arg0 : {{.*}}) grad_lse(%arg1 : {{.*}}) mask<causal>
// CHECK-NEXT: return %[[ALL]]#3
func.func @unused_bias(%x: !x, %lse: !lse, %bias: tensor<1x4x5x5xf16>, %sinks: tensor<4xf32>)
    -> tensor<4xf32> {
  %0:5 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse) grad_output(%x : !x)
      mask<causal> grad_lse(%lse : !lse) bias(%bias : tensor<1x4x5x5xf16>) sinks(%sinks : tensor<4xf32>)
      : !x, !x, !x -> !x, !x, !x, tensor<1x4x5x5xf32>, tensor<4xf32>
  return %0#4 : tensor<4xf32>
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @dropout_one(%x: !x, %seed: tensor<2xi64>) {
  // expected-error@+1 {{dropout must be at least 0 and below 1, but is 1}}
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(1.0, seed %seed : tensor<2xi64>)
      : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @dropout_negative(%x: !x, %seed: tensor<2xi64>) {
  // expected-error@+1 {{dropout must be at least 0 and below 1, but is -}}
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(-0.5, seed %seed : tensor<2xi64>)
      : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @dropout_nan(%x: !x, %seed: tensor<2xi64>) {
  // expected-error@+1 {{dropout must be at least 0 and below 1}}
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0x7FC00000, seed %seed : tensor<2xi64>)
      : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @dropout_seed(%x: !x, %seed: tensor<1xi64>) {
  // expected-error@+1 {{the seed must have 2 elements, a seed and an offset, but is 'tensor<1xi64>'}}
  %0 = flash.attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : tensor<1xi64>)
      : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @first_head(%x: !x, %first: index) {
  // expected-error@+1 {{has a first_head, but no dropout}}
  %0 = flash.attention %x, %x, %x layout<bhsd> first_head(%first)
      : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @same_size_probabilities(%x: !x) {
  // expected-error@+1 {{key count is 5 in key, but 6 in probabilities}}
  %0:3 = flash.attention %x, %x, %x layout<bhsd> mask<causal>
      : !x, !x, !x -> !x, tensor<2x4x5xf32>, tensor<2x4x5x6xf32>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
func.func @inference(%x: !x, %seed: tensor<2xi64>, %table: tensor<2x1xi32>, %lengths: tensor<2xi32>) {
  // expected-error@+1 {{has neither dropout nor probabilities}}
  %0 = flash.paged_attention %x, %x, %x layout<bhsd> dropout(0.5, seed %seed : tensor<2xi64>)
      pages(%table : tensor<2x1xi32>, lengths %lengths : tensor<2xi32>) : !x, !x, !x -> !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
func.func @results_count(%x: !x, %lse: !lse) {
  // expected-error@+1 {{not these 2 results}}
  %0:2 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse)
      grad_output(%x : !x) : !x, !x, !x -> !x, !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
func.func @gradients_absent(%x: !x, %lse: !lse) {
  // expected-error@+1 {{returns the gradient of sinks, but has none}}
  %0:4 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse)
      grad_output(%x : !x) : !x, !x, !x -> !x, !x, !x, tensor<4xf32>
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
func.func @gradients_shape(%x: !x, %lse: !lse) {
  // expected-error@+1 {{key is 'tensor<2x4x5x8xf32>', but grad_key is 'tensor<2x1x5x8xf32>'}}
  %0:3 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse)
      grad_output(%x : !x) : !x, !x, !x -> !x, tensor<2x1x5x8xf32>, !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
func.func @same_size_grad_output(%x: !x, %lse: !lse, %g: tensor<2x4x6x8xf32>) {
  // expected-error@+1 {{query count is 5 in query, but 6 in grad_output}}
  %0:3 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse)
      grad_output(%g : tensor<2x4x6x8xf32>) : !x, !x, !x -> !x, !x, !x
  return
}

// -----

!x = tensor<2x4x5x8xf32>
!lse = tensor<2x4x5xf32>
func.func @sink_gradients(%x: !x, %lse: !lse, %sink: tensor<1xf32>) {
  // expected-error@+1 {{needs a sink for each head to return their gradient, but has 'tensor<1xf32>'}}
  %0:4 = flash.attention_grad %x, %x, %x layout<bhsd> saved(%x, %lse : !x, !lse)
      grad_output(%x : !x) sinks(%sink : tensor<1xf32>) : !x, !x, !x -> !x, !x, !x, tensor<1xf32>
  return
}
