// The kernels, which call the functions and skip tiles, agree with the decomposition, which does not.
// DEFINE: %{check} = flash-run --seed 1 --check --pipeline-options strict=true %s --entry
// RUN: %{check} both --shape 2x4x150x8 --shape 2x2x300x8 --shape 4x450
// RUN: %{check} both --shape 2x4x1x8 --shape 2x2x300x8 --shape 4x301 -O0
// RUN: %{check} both --shape 2x4x3x8 --shape 2x2x0x8 --shape 4x3 -O0
// RUN: %{check} both --shape 2x4x9x8 --shape 2x2x20x8 --shape 4x29 -O0 --device reference
// RUN: %{check} blocks -O0
// RUN: %{check} wraps -O0
// RUN: %{check} ragged -O0
// RUN: %{check} stored_masks -O0
// RUN: %{check} halves -O0

// A table that is too short is an error, not a wild read.
// DEFINE: %{short} = not flash-run -O0 %s --entry both --shape 2x4x9x8 --shape 2x2x20x8 --shape 4x5
// RUN: %{short} 2>&1 | FileCheck %s --check-prefix=RANGE
// RUN: %{short} --no-fuse 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: error: {{.*}}reads outside {{(a )?}}capture

// Where a kernel calls no functions, a mask and an added term are stored, and the rest is decomposed.
// RUN: flash-opt %s --flash-legalize=withhold=score-function,mask-function 2>/dev/null \
// RUN:   | FileCheck %s --check-prefix=STORED
// RUN: flash-run -O0 --seed 1 --check %s --entry blocks \
// RUN:   --pipeline-options 'strict=true withhold=score-function,mask-function'
// STORED-LABEL: @both
// STORED-NOT:   = flash.attention
// STORED-LABEL: @blocks
// STORED:       flash.attention {{.*}} bias({{.*}} : tensor<1x1x1x500xf16>) {{.*}}boolean_mask({{.*}} : tensor<1x2x200x500xi1>)
// STORED-NOT:   flash.yield
// STORED-LABEL: @wraps

// Upstream's bufferization and --flash-to-runtime suffice.
// RUN: flash-opt %s --one-shot-bufferize=bufferize-function-boundaries --flash-to-runtime \
// RUN:   | FileCheck %s --check-prefix=CALLS
// CALLS-NOT: flash.yield
// CALLS:     llvm.call @flashrt_attention

!q = tensor<2x4x?x8xf32>
!k = tensor<2x2x?x8xf32>
func.func @both(%q: !q, %k: !k, %table: tensor<4x?xf32>) -> (!q, tensor<2x4x?xf32>) {
  %0:2 = flash.attention %q, %k, %k layout<bhsd> mask<causal> align<bottom_right> cap(4.0)
      captures(%table : tensor<4x?xf32>) : !q, !k, !k -> !q, tensor<2x4x?xf32>
      functions(%s, %b, %h, %i, %j) {
    %sum = arith.addi %i, %j : index
    %gain = flash.read 0[%h, %sum] : f32
    %scaled = arith.mulf %s, %gain : f32
    %size = math.absf %scaled : f32
    %score = math.log1p %size : f32
    %four = arith.constant 4 : index
    %is_first = arith.cmpi slt, %j, %four : index
    %ahead = arith.subi %j, %i : index
    %hundred = arith.constant 100 : index
    %reach = arith.muli %b, %hundred : index
    %is_near = arith.cmpi sgt, %ahead, %reach : index
    %visible = arith.ori %is_first, %is_near : i1
    flash.yield %score, %visible : f32, i1
  }
  return %0#0, %0#1 : !q, tensor<2x4x?xf32>
}

// Whole tiles are hidden, and each head has its own.
!few = tensor<1x2x200x8xf32>
!many = tensor<1x1x500x8xf32>
func.func @blocks(%q: !few, %k: !many, %chosen: tensor<2x4x4xi1>, %term: tensor<500xf16>) -> !few {
  %0 = flash.attention %q, %k, %k layout<bhsd>
      captures(%chosen, %term : tensor<2x4x4xi1>, tensor<500xf16>) : !few, !many, !many -> !few
      functions(%s, %b, %h, %i, %j) {
    %height = arith.constant 64 : index
    %width = arith.constant 128 : index
    %row = arith.divsi %i, %height : index
    %column = arith.floordivsi %j, %width : index
    %visible = flash.read 0[%h, %row, %column] : i1
    %half = flash.read 1[%j] : f16
    %added = arith.extf %half : f16 to f32
    %score = arith.addf %s, %added : f32
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !few
}

// Bounds must not forget that narrow integers wrap.
func.func @wraps(%q: !few, %k: !many) -> !few {
  %0 = flash.attention %q, %k, %k layout<bhsd> : !few, !many, !many -> !few
      functions(%s, %b, %h, %i, %j) {
    %query = arith.index_cast %i : index to i16
    %key = arith.index_cast %j : index to i16
    %product = arith.muli %query, %key : i16
    %zero = arith.constant 0 : i16
    %visible = arith.cmpi slt, %product, %zero : i16
    flash.yield %visible : i1
  }
  return %0 : !few
}

// Indices count from the start of each sequence.
!tokens = tensor<420x2x8xf32>
!pool = tensor<6x64x1x8xf32>
func.func @ragged(%x: !tokens, %pool: !pool, %gain: tensor<3x300xf32>) -> (!tokens, !tokens) {
  %starts = arith.constant dense<[0, 120, 120, 420]> : tensor<4xi32>
  %max = arith.constant 300 : index
  %0 = flash.varlen_attention %x, %x, %x layout<thd> queries(%starts : tensor<4xi32>, max %max)
      keys(%starts : tensor<4xi32>, max %max) captures(%gain : tensor<3x300xf32>)
      : !tokens, !tokens, !tokens -> !tokens functions(%s, %b, %h, %i, %j) {
    %factor = flash.read 0[%b, %j] : f32
    %score = arith.mulf %s, %factor : f32
    %distance = arith.subi %i, %j : index
    %far = arith.constant 140 : index
    %visible = arith.cmpi sgt, %distance, %far : index
    flash.yield %score, %visible : f32, i1
  }
  %table = arith.constant dense<[[5, 1, 0], [0, 0, 0], [2, 4, 3]]> : tensor<3x3xi32>
  %lengths = arith.constant dense<[130, 7, 192]> : tensor<3xi32>
  %1 = flash.paged_attention %x, %pool, %pool layout<thd, bshd>
      queries(%starts : tensor<4xi32>, max %max)
      pages(%table : tensor<3x3xi32>, lengths %lengths : tensor<3xi32>)
      : !tokens, !pool, !pool -> !tokens functions(%s, %b, %h, %i, %j) {
    %score = math.tanh %s : f32
    %visible = arith.cmpi sgt, %j, %i : index
    flash.yield %score, %visible : f32, i1
  }
  return %0, %1 : !tokens, !tokens
}

// Segments and a boolean mask have their tiles sorted too. One segment comes in two pieces.
func.func @stored_masks(%q: !few, %k: !many) -> (!few, !few) {
  %ids = tensor.generate {
  ^bb0(%b: index, %j: index):
    %length = arith.constant 150 : index
    %three = arith.constant 3 : index
    %piece = arith.divui %j, %length : index
    %segment = arith.remui %piece, %three : index
    %id = arith.index_cast %segment : index to i32
    tensor.yield %id : i32
  } : tensor<1x500xi32>
  %own = tensor.extract_slice %ids[0, 0] [1, 200] [1, 1] : tensor<1x500xi32> to tensor<1x200xi32>
  %0 = flash.attention %q, %k, %k layout<bhsd> query_segments(%own : tensor<1x200xi32>)
      key_segments(%ids : tensor<1x500xi32>) : !few, !many, !many -> !few
  %mask = tensor.generate {
  ^bb0(%b: index, %h: index, %i: index, %j: index):
    %three = arith.constant 3 : index
    %reach = arith.muli %i, %three : index
    %visible = arith.cmpi sgt, %j, %reach : index
    tensor.yield %visible : i1
  } : tensor<1x1x200x500xi1>
  %1 = flash.attention %q, %k, %k layout<bhsd> empty_rows<mean>
      boolean_mask(%mask : tensor<1x1x200x500xi1>) : !few, !many, !many -> !few
  return %0, %1 : !few, !few
}

// The first row sees no key, and takes the mean.
!half = tensor<1x2x70x32xbf16>
func.func @halves(%x: !half) -> !half {
  %0 = flash.attention %x, %x, %x layout<bhsd> empty_rows<fill(-1.0e9)>
      : !half, !half, !half -> !half functions(%s, %b, %h, %i, %j) {
    %score = math.tanh %s : f32
    %visible = arith.cmpi slt, %j, %i : index
    flash.yield %score, %visible : f32, i1
  }
  return %0 : !half
}
