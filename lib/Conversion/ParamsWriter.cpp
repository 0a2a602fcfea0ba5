#include "ParamsWriter.h"

#include "flash/Dialect/ProblemKind.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSwitch.h"

#include <cstddef>

using namespace mlir;
using namespace mlir::flash;

using Params = flashrt_attention_params;
using Gradients = flashrt_attention_gradients;

static flashrt_alignment toRuntime(Alignment alignment) {
  switch (alignment) {
  case Alignment::TopLeft:
    return FLASHRT_ALIGN_TOP_LEFT;
  case Alignment::BottomRight:
    return FLASHRT_ALIGN_BOTTOM_RIGHT;
  }
  llvm_unreachable("unknown alignment");
}

static flashrt_empty_rows toRuntime(EmptyRows kind) {
  switch (kind) {
  case EmptyRows::Zero:
    return FLASHRT_EMPTY_ROWS_ZERO;
  case EmptyRows::Nan:
    return FLASHRT_EMPTY_ROWS_NAN;
  case EmptyRows::Mean:
    return FLASHRT_EMPTY_ROWS_MEAN;
  case EmptyRows::Fill:
    return FLASHRT_EMPTY_ROWS_FILL;
  case EmptyRows::FillThenBias:
    return FLASHRT_EMPTY_ROWS_NAN + 1;
  case EmptyRows::Penalty:
    return FLASHRT_EMPTY_ROWS_PENALTY;
  }
  llvm_unreachable("unknown kind of empty rows");
}

namespace {

/// A member of type T, at a distance in bytes from the start of its struct.
template <typename T>
struct Field {
  size_t offset;
};

#define FIELD(member) (Field<decltype(Params::member)>{offsetof(Params, member)})
#define GRADIENT(member) (Field<decltype(Gradients::member)>{offsetof(Gradients, member)})

class ParamsWriter {
public:
  ParamsWriter(Emitter &emit, size_t size) : emit(emit) {
    const Value bytes = arith::ConstantIntOp::create(emit, size, 64);
    params = LLVM::AllocaOp::create(emit, pointerType, emit.getI8Type(), bytes, alignof(Params));
    LLVM::MemsetOp::create(emit, params, emit.zero(emit.getI8Type()), bytes, /*isVolatile=*/false);
  }

  template <typename T>
  void set(Field<T> field, std::type_identity_t<T> value) {
    if (value == 0)
      return; // The struct starts as zeros.
    if constexpr (std::is_same_v<T, float>)
      store(field.offset, emit.f32(value));
    else
      store(field.offset, arith::ConstantIntOp::create(emit, value, 8 * sizeof(T)));
  }

  template <typename T>
    requires std::is_integral_v<T>
  void setIndex(Field<T> field, OpFoldResult index) {
    if (const std::optional<int64_t> constant = getConstantIntValue(index))
      return set(field, *constant);
    store(field.offset, emit.convert(cast<Value>(index), emit.getIntegerType(8 * sizeof(T))));
  }

  void setPointer(Field<void *> field, Value pointer) { store(field.offset, pointer); }

  /// Points at a memref's first element, and returns its strides.
  SmallVector<OpFoldResult> setBuffer(Field<void *> field, Value buffer) {
    auto metadata = memref::ExtractStridedMetadataOp::create(emit, buffer);
    const int64_t elementBytes =
        llvm::divideCeil(cast<MemRefType>(buffer.getType()).getElementTypeBitWidth(), 8);
    const Value base = memref::ExtractAlignedPointerAsIndexOp::create(emit, buffer);
    const Value offset = emit.index(metadata.getConstifiedMixedOffset());
    const Value address = emit.add(base, emit.mul(offset, emit.index(elementBytes)));
    setPointer(field, LLVM::IntToPtrOp::create(emit, pointerType,
                                               emit.convert(address, emit.getI64Type())));
    return metadata.getConstifiedMixedStrides();
  }

  /// Layouts and broadcasts both become strides.
  void setView(Field<flashrt_view> field, const View &view) {
    const SmallVector<OpFoldResult> strides =
        setBuffer({field.offset + offsetof(flashrt_view, data)}, view.value);
    set(Field<decltype(flashrt_view::dtype)>{field.offset + offsetof(flashrt_view, dtype)},
        getDtype(view.getType().getElementType()));
    using Stride = std::remove_extent_t<decltype(flashrt_view::strides)>;
    const size_t firstStride = field.offset + offsetof(flashrt_view, strides);
    for (auto [index, axis] : llvm::enumerate(view.axes))
      if (!view.broadcasts(axis))
        setIndex(Field<Stride>{firstStride + index * sizeof(Stride)}, strides[axis.dim]);
  }

  Value getPointer() const { return params; }

private:
  void store(size_t offset, Value value) {
    const Value address = LLVM::GEPOp::create(emit, pointerType, emit.getI8Type(), params,
                                              ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(offset)));
    LLVM::StoreOp::create(emit, value, address);
  }

  Emitter &emit;
  Type pointerType = LLVM::LLVMPointerType::get(emit.getContext());
  Value params;
};

} // namespace

static Field<flashrt_view> getViewField(StringRef name) {
  return llvm::StringSwitch<Field<flashrt_view>>(name)
      .Case("query", FIELD(query))
      .Case("key", FIELD(key))
      .Case("value", FIELD(value))
      .Case("output", FIELD(output))
      .Case("lse", FIELD(lse))
      .Case("runtime_scale", FIELD(runtime_scale))
      .Case("slopes", FIELD(slopes))
      .Case("bias", FIELD(bias))
      .Case("sinks", FIELD(sinks))
      .Case("offsets", FIELD(offsets))
      .Case("query_valid", FIELD(query_valid))
      .Case("key_valid", FIELD(key_valid))
      .Case("query_segments", FIELD(query_segments))
      .Case("key_segments", FIELD(key_segments))
      .Case("boolean_mask", FIELD(mask))
      .Case("query_starts", FIELD(query_starts))
      .Case("key_starts", FIELD(key_starts))
      .Case("page_table", FIELD(page_table))
      .Case("key_lengths", FIELD(key_lengths))
      .Case("dropout_seed", FIELD(dropout_seed))
      .Case("probabilities", FIELD(probabilities))
      .Case("grad_output", GRADIENT(grad_output))
      .Case("grad_lse", GRADIENT(grad_lse))
      .Case("grad_query", GRADIENT(grad_query))
      .Case("grad_key", GRADIENT(grad_key))
      .Case("grad_value", GRADIENT(grad_value))
      .Case("grad_bias", GRADIENT(grad_bias))
      .Case("grad_sinks", GRADIENT(grad_sinks));
}

static bool isGradient(const View &view) { return view.name.starts_with("grad_"); }

static Value emitGradients(Emitter &emit, const AttentionShape &shape) {
  ParamsWriter gradients(emit, sizeof(Gradients));
  gradients.set(GRADIENT(struct_size), sizeof(Gradients));
  for (const View &view : llvm::make_filter_range(shape.getViews(), isGradient))
    gradients.setView(getViewField(view.name), view);
  return gradients.getPointer();
}

SmallVector<Value, 2> flash::emitParams(Emitter &emit, Operation *op, const Launch &launch) {
  Params defaults;
  flashrt_attention_init(&defaults);
  ParamsWriter params(emit, sizeof(Params));
  params.set(FIELD(struct_size), defaults.struct_size);
  params.set(FIELD(device), launch.device);

  const AttentionCall call(op);
  const AttentionShape &shape = call.shape;
  for (auto [field, extent] : {std::pair(FIELD(batch), Extent::Batch),
                               {FIELD(query_heads), Extent::QueryHeads},
                               {FIELD(kv_heads), Extent::KeyHeads},
                               {FIELD(query_length), Extent::Queries},
                               {FIELD(key_length), Extent::Keys},
                               {FIELD(key_width), Extent::KeyWidth},
                               {FIELD(value_width), Extent::ValueWidth},
                               {FIELD(query_tokens), Extent::QueryTokens},
                               {FIELD(key_tokens), Extent::KeyTokens},
                               {FIELD(page_size), Extent::PageSize},
                               {FIELD(page_count), Extent::Pages}})
    if (extent == Extent::Queries || extent == Extent::Keys || shape.getSource(extent).first)
      params.setIndex(field, shape.createSize(emit, op->getLoc(), extent));
  for (const View &view : shape.getViews())
    if (!isGradient(view))
      params.setView(getViewField(view.name), view);

  const AttentionOptions &options = call.options;
  params.set(FIELD(scale), options.scale.value_or(defaults.scale));
  params.set(FIELD(cap), options.cap.value_or(defaults.cap));
  params.set(FIELD(causal), options.mask == Mask::Causal);
  params.set(FIELD(alignment), toRuntime(options.alignment));
  params.set(FIELD(window_left), options.windowLeft.value_or(defaults.window_left));
  params.set(FIELD(window_right), options.windowRight.value_or(defaults.window_right));
  params.set(FIELD(empty_rows), toRuntime(options.emptyRows));
  params.set(FIELD(hidden_score), options.hiddenScore);
  if (options.scoreType)
    params.set(FIELD(score_type), getDtype(options.scoreType));
  params.set(FIELD(dropout), options.dropout.value_or(0));
  if (call.operands.firstHead)
    params.setIndex(FIELD(first_head), call.operands.firstHead);

  if (launch.stream)
    params.setPointer(FIELD(stream), launch.stream);
  if (launch.workspace) {
    params.setBuffer(FIELD(workspace), launch.workspace);
    params.setIndex(FIELD(workspace_size), emit.dim(launch.workspace, 0));
  }
  if (call.gradients)
    return {params.getPointer(), emitGradients(emit, shape)};
  return {params.getPointer()};
}
