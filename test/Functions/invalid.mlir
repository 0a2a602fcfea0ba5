// RUN: flash-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x2x4x8xf32>
func.func @holds(%x: !x, %t: tensor<4xf32>) {
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    // expected-error @below {{cannot be part of a score or mask function}}
    %0 = tensor.empty() : tensor<2xf32>
    flash.yield %s : f32
  }
  return
}

// -----

!x = tensor<1x2x4x8xf32>
func.func @mask(%x: !x, %t: tensor<4xf32>) {
  // expected-error @below {{has a mask that depends on the score; yield a score of -infinity}}
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    %0 = arith.cmpf olt, %s, %s : f32
    flash.yield %0 : i1
  }
  return
}

// -----

!x = tensor<1x2x4x8xf32>
func.func @order(%x: !x, %t: tensor<4xf32>) {
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    %0 = arith.cmpi slt, %i, %j : index
    // expected-error @below {{gives a score, a mask, or a score and then a mask}}
    flash.yield %0, %s : i1, f32
  }
  return
}

// -----

!x = tensor<1x2x4x8xf32>
func.func @rows(%x: !x, %t: tensor<4xf32>) {
  // expected-error @below {{with a score function needs empty rows that are zero, nan, fill or a penalty of -1e30 or less, not mean}}
  %y = flash.attention %x, %x, %x layout<bhsd> empty_rows<mean> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    flash.yield %s : f32
  }
  return
}

// -----

!x = tensor<1x2x4x8xf32>
func.func @absent(%x: !x, %t: tensor<4xf32>) {
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    // expected-error @below {{reads capture 1, but there are 1}}
    %0 = flash.read 1[%i] : f32
    flash.yield %0 : f32
  }
  return
}

// -----

!x = tensor<1x2x4x8xf32>
func.func @rank(%x: !x, %t: tensor<4xf32>) {
  %y = flash.attention %x, %x, %x layout<bhsd> captures(%t : tensor<4xf32>)
      : !x, !x, !x -> !x functions(%s, %b, %h, %i, %j) {
    // expected-error @below {{cannot read 'f32' at 2 indices from 'tensor<4xf32>'}}
    %0 = flash.read 0[%i, %j] : f32
    flash.yield %0 : f32
  }
  return
}
