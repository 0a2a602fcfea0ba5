#include "ParamsWriter.h"

#include "flash/Dialect/ProblemKind.h"
#include "flashrt/tokens.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

#include <cstddef>

using namespace mlir;
using namespace mlir::flash;

using Params = flashrt_attention_params;
using Gradients = flashrt_attention_gradients;
using Append = flashrt_append_params;
using Padding = flashrt_padding_params;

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
    return FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS;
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

#define MEMBER(Struct, member) (Field<decltype(Struct::member)>{offsetof(Struct, member)})
#define FIELD(member) MEMBER(Params, member)
#define GRADIENT(member) MEMBER(Gradients, member)

class ParamsWriter {
public:
  ParamsWriter(Emitter &emit, StructBuilder &into) : emit(emit), into(into) {}

  template <typename T>
  void set(Field<T> field, std::type_identity_t<T> value) {
    if (value == 0)
      return; // The struct starts as zeros.
    if constexpr (std::is_same_v<T, float>)
      into.store(field.offset, emit.f32(value));
    else
      into.store(field.offset, arith::ConstantIntOp::create(emit, value, 8 * sizeof(T)));
  }

  template <typename T>
    requires std::is_integral_v<T>
  void setIndex(Field<T> field, OpFoldResult index) {
    if (const std::optional<int64_t> constant = getConstantIntValue(index))
      return set(field, *constant);
    into.store(field.offset, emit.convert(cast<Value>(index), emit.getIntegerType(8 * sizeof(T))));
  }

  void setPointer(Field<void *> field, Value pointer) { into.store(field.offset, pointer); }

  SmallVector<OpFoldResult> setBuffer(Field<void *> field, Value array) {
    return into.pointAt(field.offset, array);
  }

  /// Element n of an array takes the item for `dims[n]`, or stays zero if that is absent.
  template <size_t Count>
  void setEach(Field<int64_t[Count]> field, ArrayRef<OpFoldResult> perDim, ArrayRef<int> dims) {
    for (auto [index, dim] : llvm::enumerate(dims))
      if (dim != Layout::kAbsent)
        setIndex(Field<int64_t>{field.offset + index * sizeof(int64_t)}, perDim[dim]);
  }

  /// `dims` has the array's dimension for each axis of the view. A null array leaves it absent.
  void setView(Field<flashrt_view> field, Value array, ArrayRef<int> dims) {
    if (!array)
      return;
    const auto within = [&](auto member) { return decltype(member){field.offset + member.offset}; };
    const SmallVector<OpFoldResult> strides = setBuffer(within(MEMBER(flashrt_view, data)), array);
    set(within(MEMBER(flashrt_view, dtype)), getDtype(getElementTypeOrSelf(array)));
    setEach(within(MEMBER(flashrt_view, strides)), strides, dims);
  }

  /// Layouts and broadcasts both become strides.
  void setView(const View &view) {
    setView({view.row->offset}, view.value, llvm::map_to_vector(view.axes, [&](const auto &axis) {
              return view.broadcasts(axis) ? Layout::kAbsent : axis.dim;
            }));
  }

private:
  Emitter &emit;
  StructBuilder &into;
};

class StackStruct : public StructBuilder {
public:
  StackStruct(Emitter &emit, size_t size) : emit(emit) {
    const Value bytes = arith::ConstantIntOp::create(emit, size, 64);
    start = LLVM::AllocaOp::create(emit, pointerType, emit.getI8Type(), bytes, alignof(Params));
    LLVM::MemsetOp::create(emit, start, emit.zero(emit.getI8Type()), bytes, /*isVolatile=*/false);
  }

  void store(size_t offset, Value scalar) override {
    const Value address = LLVM::GEPOp::create(emit, pointerType, emit.getI8Type(), start,
                                              ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(offset)));
    LLVM::StoreOp::create(emit, scalar, address);
  }

  SmallVector<OpFoldResult> pointAt(size_t offset, Value buffer) override {
    auto metadata = memref::ExtractStridedMetadataOp::create(emit, buffer);
    const int64_t elementBytes =
        llvm::divideCeil(cast<MemRefType>(buffer.getType()).getElementTypeBitWidth(), 8);
    const Value base = memref::ExtractAlignedPointerAsIndexOp::create(emit, buffer);
    const Value skipped = emit.index(metadata.getConstifiedMixedOffset());
    const Value address = emit.add(base, emit.mul(skipped, emit.index(elementBytes)));
    store(offset,
          LLVM::IntToPtrOp::create(emit, pointerType, emit.convert(address, emit.getI64Type())));
    return metadata.getConstifiedMixedStrides();
  }

  Value getPointer() const { return start; }

private:
  Emitter &emit;
  Type pointerType = LLVM::LLVMPointerType::get(emit.getContext());
  Value start;
};

} // namespace

/// The field that holds a size, if one does.
static std::optional<Field<int64_t>> getSizeField(Extent extent) {
  // clang-format off
  switch (extent) {
  case Extent::Batch: return FIELD(batch);
  case Extent::QueryHeads: return FIELD(query_heads);
  case Extent::KeyHeads: return FIELD(kv_heads);
  case Extent::Queries: return FIELD(query_length);
  case Extent::Keys: return FIELD(key_length);
  case Extent::KeyWidth: return FIELD(key_width);
  case Extent::ValueWidth: return FIELD(value_width);
  case Extent::QueryTokens: return FIELD(query_tokens);
  case Extent::KeyTokens: return FIELD(key_tokens);
  case Extent::Pages: return FIELD(page_count);
  case Extent::PageSize: return FIELD(page_size);
  case Extent::PagesPerSequence:
  case Extent::SeedWords: return std::nullopt;
  }
  // clang-format on
  llvm_unreachable("unknown extent");
}

/// Every size that an array decides. Bounds on packed lengths are operands of their own.
static void setSizes(Emitter &emit, ParamsWriter &params, const AttentionCall &call) {
  const auto set = [&](Extent extent) {
    if (const std::optional<Field<int64_t>> field = getSizeField(extent))
      params.setIndex(*field, call.shape.createSize(emit, emit.getLoc(), extent));
  };
  for (const View &view : call.shape.getViews())
    for (const View::Axis &axis : view.axes)
      if (call.shape.getSource(axis.extent).second == &axis)
        set(axis.extent);
  if (call.operands.pageTable)
    set(Extent::Keys);
}

static void setOptions(ParamsWriter &params, const AttentionOptions &options,
                       const Params &defaults) {
  // Every option is named, so that a new one does not compile until it is considered here. Layouts
  // are in the strides, what is returned has a view, and the functions come with the launch.
  [[maybe_unused]] const auto &[layouts, mask, alignment, windowLeft, windowRight, scale, cap,
                                emptyRows, hiddenScore, returnsLse, dropout, returnsProbabilities,
                                scoreType, functions] = options;
  params.set(FIELD(scale), scale.value_or(defaults.scale));
  params.set(FIELD(cap), cap.value_or(defaults.cap));
  params.set(FIELD(causal), mask == Mask::Causal);
  params.set(FIELD(alignment), toRuntime(alignment));
  params.set(FIELD(window_left), windowLeft.value_or(defaults.window_left));
  params.set(FIELD(window_right), windowRight.value_or(defaults.window_right));
  params.set(FIELD(empty_rows), toRuntime(emptyRows));
  params.set(FIELD(hidden_score), hiddenScore);
  params.set(FIELD(dropout), dropout.value_or(defaults.dropout));
  params.set(FIELD(score_type), scoreType ? getDtype(scoreType) : defaults.score_type);
}

void flash::writeGradients(Emitter &emit, StructBuilder &into, const AttentionCall &call) {
  ParamsWriter gradients(emit, into);
  gradients.set(GRADIENT(struct_size), sizeof(Gradients));
  for (const View &view : call.shape.getViews())
    if (view.row->isInGradients())
      gradients.setView(view);
}

void flash::writeParams(Emitter &emit, StructBuilder &into, const AttentionCall &call,
                        const Launch &launch) {
  Params defaults;
  flashrt_attention_init(&defaults);
  ParamsWriter params(emit, into);
  params.set(FIELD(struct_size), defaults.struct_size);
  params.set(FIELD(device), launch.device);

  setSizes(emit, params, call);
  for (const View &view : call.shape.getViews())
    if (!view.row->isInGradients())
      params.setView(view);
#define FLASHRT_INDEX(field, member)                                                               \
  if (call.operands.member)                                                                        \
    params.setIndex(FIELD(field), call.operands.member);
#include "flashrt/operands.def"
  setOptions(params, call.options, defaults);

  if (launch.functions)
    params.setPointer({FIELD(functions).offset}, launch.functions);
  if (launch.stream)
    params.setPointer(FIELD(stream), launch.stream);
  if (launch.workspace) {
    params.setBuffer(FIELD(workspace), launch.workspace);
    params.setIndex(FIELD(workspace_size), emit.dim(launch.workspace, 0));
  }
}

SmallVector<Value, 2> flash::emitParams(Emitter &emit, Operation *op, const Launch &launch) {
  const AttentionCall call(op);
  StackStruct params(emit, sizeof(Params));
  writeParams(emit, params, call, launch);
  if (!call.gradients)
    return {params.getPointer()};
  StackStruct gradients(emit, sizeof(Gradients));
  writeGradients(emit, gradients, call);
  return {params.getPointer(), gradients.getPointer()};
}

/// The fields with which both structs of flashrt/tokens.h begin.
template <typename Struct>
static void setLaunch(ParamsWriter &params, const Launch &launch, bool validates) {
  params.set(MEMBER(Struct, struct_size), sizeof(Struct));
  params.set(MEMBER(Struct, device), launch.device);
  params.set(MEMBER(Struct, validates), validates);
  if (launch.stream)
    params.setPointer(MEMBER(Struct, stream), launch.stream);
}

Value flash::emitAppendParams(Emitter &emit, CacheAppendOp op, const Launch &launch,
                              bool validates) {
  StackStruct memory(emit, sizeof(Append));
  ParamsWriter params(emit, memory);
  setLaunch<Append>(params, launch, validates);
  const Layout from = op.getTokenLayout(), to = op.getCacheLayout();
  const Value tokens = op.getTokens(), cache = op.getCache(), table = op.getPageTable();
  params.setIndex(MEMBER(Append, batch), emit.dim(table, 0));
  params.setIndex(MEMBER(Append, heads), emit.dim(cache, to.head));
  params.setIndex(MEMBER(Append, width), emit.dim(cache, to.width));
  params.setIndex(MEMBER(Append, token_count), emit.dim(tokens, from.sequence));
  params.setIndex(MEMBER(Append, page_count), emit.dim(cache, to.batch));
  params.setIndex(MEMBER(Append, page_size), emit.dim(cache, to.sequence));
  params.setIndex(MEMBER(Append, table_width), emit.dim(table, 1));
  params.setView(MEMBER(Append, tokens), tokens,
                 {from.batch, from.head, from.sequence, from.width});
  params.setView(MEMBER(Append, cache), cache, {to.batch, to.head, to.sequence, to.width});
  params.setView(MEMBER(Append, starts), op.getStarts(), {0});
  params.setView(MEMBER(Append, page_table), table, {0, 1});
  params.setView(MEMBER(Append, lengths), op.getLengths(), {0});
  params.setView(MEMBER(Append, scales), op.getScales(), {0, 1, 2});
  if (const Value scale = op.getScale())
    params.setView(MEMBER(Append, scale), scale,
                   {cast<ShapedType>(scale.getType()).getDimSize(0) == 1 ? Layout::kAbsent : 0});
  return memory.getPointer();
}

Value flash::emitPaddingParams(Emitter &emit, Operation *op, const Launch &launch, bool validates) {
  auto pad = dyn_cast<PadOp>(op);
  const Value table = op->getOperand(1);
  const Value padded = op->getOperand(pad ? 2 : 0), packed = op->getOperand(pad ? 0 : 2);
  const SmallVector<OpFoldResult> sizes = memref::getMixedSizes(emit, op->getLoc(), padded);

  // The padded array's dimensions in the runtime's order: batch, sequence, and then a token's own.
  auto dims = llvm::to_vector_of<int>(pad ? pad.getAxes() : cast<UnpadOp>(op).getAxes());
  for (const int dim : llvm::seq<int>(sizes.size()))
    if (!llvm::is_contained(dims, dim))
      dims.push_back(dim);
  const ArrayRef<int> ownDims = ArrayRef(dims).drop_front(2);

  const auto match = [&](Value array, int64_t dim, OpFoldResult size) {
    emit.require(emit.equal(emit.dim(array, dim), emit.index(size)),
                 "the destination does not have the result's sizes");
  };
  match(table, 0, pad ? sizes[dims[0]] : emit.dim(packed, 0));
  if (pad)
    match(table, 1, sizes[dims[1]]);
  for (auto [index, dim] : llvm::enumerate(ownDims))
    match(packed, index + 1, sizes[dim]);

  StackStruct memory(emit, sizeof(Padding));
  ParamsWriter params(emit, memory);
  setLaunch<Padding>(params, launch, validates);
  params.setIndex(MEMBER(Padding, batch), sizes[dims[0]]);
  params.setIndex(MEMBER(Padding, length), sizes[dims[1]]);
  params.setIndex(MEMBER(Padding, token_count), emit.dim(packed, 0));
  params.set(MEMBER(Padding, element_size), *findMovedBytes(op));
  params.set(MEMBER(Padding, token_rank), std::ssize(ownDims));
  params.setEach(MEMBER(Padding, token_sizes), sizes, ownDims);
  params.setEach(MEMBER(Padding, padded_strides), params.setBuffer(MEMBER(Padding, padded), padded),
                 dims);
  params.setEach(MEMBER(Padding, packed_strides), params.setBuffer(MEMBER(Padding, packed), packed),
                 llvm::to_vector(llvm::seq<int>(1 + ownDims.size())));
  params.setView(MEMBER(Padding, table), table, {0, 1});
  return memory.getPointer();
}

FailureOr<flashrt_device> flash::parseDevice(MLIRContext *context, StringRef name) {
  if (name == "cpu")
    return FLASHRT_DEVICE_CPU;
  if (name == "cuda")
    return FLASHRT_DEVICE_CUDA;
  if (name == "reference")
    return FLASHRT_DEVICE_REFERENCE;
  return emitError(UnknownLoc::get(context))
         << "unknown device '" << name << "'; choose from cpu, cuda, reference";
}
