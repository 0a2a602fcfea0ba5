// RUN: flash-opt %s --split-input-file --flash-unpad --verify-diagnostics | FileCheck %s

!heads = tensor<2x4x9x8xf32>
!mask = tensor<2x9xi1>

// Both layers share one set of indices, and order alone keeps the diagonal.
// CHECK-LABEL: @both_sides
// CHECK:       %[[TOKENS:.*]], %[[SLOTS:.*]], %[[STARTS:.*]], %[[LONGEST:.*]] = flash.index_tokens %arg1
// CHECK:       %[[X:.*]] = flash.unpad %arg0, %[[TOKENS]] axes [0, 2]
// CHECK-NEXT:  %[[Y:.*]] = flash.varlen_attention %[[X]], %[[X]], %[[X]] layout<thd> queries(%[[STARTS]] {{.*}} keys(%[[STARTS]] {{.*}} mask<causal> {flash.owns_all_rows} :
// CHECK-NEXT:  %[[Z:.*]] = flash.varlen_attention %[[Y]], %[[Y]], %[[Y]]
// CHECK-NEXT:  flash.pad %[[Z]], %[[SLOTS]] axes [0, 2]
// CHECK-NEXT:  return
func.func @both_sides(%x: !heads, %m: !mask) -> !heads {
  %y = flash.attention %x, %x, %x layout<bhsd> mask<causal>
      query_valid(%m : !mask) key_valid(%m : !mask) : !heads, !heads, !heads -> !heads
  %z = flash.attention %y, %y, %y layout<bhsd>
      query_valid(%m : !mask) key_valid(%m : !mask) : !heads, !heads, !heads -> !heads
  return %z : !heads
}

// Padded queries see keys, so they stay, and offsets hold the diagonal in place.
// CHECK-LABEL: @keys_only
// CHECK:       flash.varlen_attention %arg0,
// CHECK-NOT:     queries(
// CHECK-SAME:    keys({{.*}} mask<causal> offsets({{.*}} key_valid(
// CHECK-NOT:   flash.pad
func.func @keys_only(%x: !heads, %m: !mask) -> !heads {
  %y = flash.attention %x, %x, %x layout<bhsd> mask<causal> key_valid(%m : !mask)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @no_padding
// CHECK-NEXT:  flash.attention
func.func @no_padding(%x: !heads, %m: tensor<2x1xi1>) -> !heads {
  %y = flash.attention %x, %x, %x layout<bhsd> key_valid(%m : tensor<2x1xi1>)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// The rows in which hidden keys have weight are computed again, over all keys.
// CHECK-LABEL: @fill
// CHECK:       flash.varlen_attention %arg0, {{.*}} keys(
// CHECK-NOT:     empty_rows
// CHECK:       flash.index_tokens
// CHECK:       flash.varlen_attention {{.*}}, %arg0 {{.*}} queries({{.*}} empty_rows<fill(
func.func @fill(%x: !heads, %m: !mask) -> !heads {
  %y = flash.attention %x, %x, %x layout<bhsd> key_valid(%m : !mask) empty_rows<fill(-1.0e9)>
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @penalty
// CHECK-NEXT:  flash.attention
func.func @penalty(%x: !heads, %m: !mask) -> !heads {
  // expected-remark @below {{attention stays padded: a row that sees no key depends on the padded keys}}
  %y = flash.attention %x, %x, %x layout<bhsd> key_valid(%m : !mask) empty_rows<penalty(-1.0e4)>
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// CHECK-LABEL: @widest_window
// CHECK-NEXT:  flash.attention
func.func @widest_window(%x: !heads, %m: !mask, %offsets: tensor<2xi64>) -> !heads {
  // expected-remark @below {{its window is so wide that shifted offsets could overflow}}
  %y = flash.attention %x, %x, %x layout<bhsd> window<left = 9223372036854775807>
      offsets(%offsets : tensor<2xi64>) key_valid(%m : !mask) : !heads, !heads, !heads -> !heads
  return %y : !heads
}

// -----

!heads = tensor<?x4x9x8xf32>

// CHECK-LABEL: @one_mask_for_any_batch
// CHECK-NEXT:  flash.attention
func.func @one_mask_for_any_batch(%x: !heads, %m: tensor<1x9xi1>) -> !heads {
  // expected-remark @below {{attention stays padded: one mask serves a batch whose size is not known}}
  %y = flash.attention %x, %x, %x layout<bhsd> key_valid(%m : tensor<1x9xi1>)
      : !heads, !heads, !heads -> !heads
  return %y : !heads
}
