#include "common/Functions.h"
#include "common/Operands.h"
#include "common/Overlap.h"
#include "common/Validation.h"
#include "flashrt/thresholds.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <span>

namespace flashrt {
namespace {

Status checkSizes(const Problem &problem) {
  FLASHRT_TRY(checkRange("threads", problem.threads, 0));
  FLASHRT_TRY(checkRange("batch", problem.batch, 0));
  FLASHRT_TRY(checkRange("query_heads", problem.query_heads, 0));
  FLASHRT_TRY(checkRange("kv_heads", problem.kv_heads, problem.query_heads > 0 ? 1 : 0));
  FLASHRT_TRY(checkRange("query_length", problem.query_length, 0));
  FLASHRT_TRY(checkRange("key_length", problem.key_length, 0));
  FLASHRT_TRY(checkRange("key_width", problem.key_width, 1));
  FLASHRT_TRY(checkRange("value_width", problem.value_width, 1));
  if (problem.query_heads > 0 && problem.query_heads % problem.kv_heads != 0)
    return invalid("cannot share ", problem.kv_heads, " KV heads evenly among ",
                   problem.query_heads, " query heads");
  return {};
}

Status checkFormula(const Problem &problem) {
  if (std::isinf(problem.scale))
    return invalid("scale must be finite, but is ", problem.scale);
  if (!std::isfinite(problem.cap) || problem.cap < 0)
    return invalid("cap must be positive and finite, or 0 for none, but is ", problem.cap);
  FLASHRT_TRY(checkRange("causal", problem.causal, 0, 1));
  FLASHRT_TRY(checkRange("alignment", problem.alignment, 0, FLASHRT_ALIGN_BOTTOM_RIGHT));
  FLASHRT_TRY(checkRange("window_left", problem.window_left, FLASHRT_UNBOUNDED, INT64_MAX));
  FLASHRT_TRY(checkRange("window_right", problem.window_right, FLASHRT_UNBOUNDED, INT64_MAX));
  FLASHRT_TRY(checkRange("empty_rows", problem.empty_rows, 0, FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS));
  if (problem.scoresHiddenKeys() &&
      (!std::isfinite(problem.hidden_score) || problem.hidden_score > greatestHiddenScore))
    return invalid("hidden_score must be finite and at most ", int(greatestHiddenScore),
                   ", but is ", problem.hidden_score);
  if (!floatDtypes.contains(problem.score_type))
    return invalid("score_type must be f32 or f16 or bf16, but is ", dtypeName(problem.score_type));
  if (problem.reserved != 0)
    return invalid("reserved must be 0, but is ", problem.reserved);
  return {};
}

Status checkAddressing(const Problem &problem) {
  if (problem.atoms && (problem.query_starts.data || problem.page_table.data ||
                        problem.key_lengths.data || problem.offsets.data))
    return invalid("atoms take the place of query_starts, page_table, key_lengths and offsets");
  if (problem.paged() && problem.packedKeys())
    return invalid("keys cannot be both paged and packed by key_starts");
  if (problem.page_table.data && !problem.key_lengths.data)
    return invalid("page_table needs key_lengths");
  if (problem.key_lengths.data && !problem.page_table.data && problem.key_length > 0)
    return invalid("key_lengths needs page_table");
  if (problem.packedQueries())
    FLASHRT_TRY(checkRange("query_tokens", problem.query_tokens, 0));
  if (problem.packedKeys())
    FLASHRT_TRY(checkRange("key_tokens", problem.key_tokens, 0));
  if (problem.paged()) {
    FLASHRT_TRY(checkRange("page_size", problem.page_size, 1, INT32_MAX));
    FLASHRT_TRY(checkRange("page_count", problem.page_count, problem.key_length > 0 ? 1 : 0));
  }
  return {};
}

Status checkTraining(const Problem &problem) {
  if (std::isnan(problem.dropout) || problem.dropout < 0 || problem.dropout >= 1)
    return invalid("dropout must be at least 0 and below 1, but is ", problem.dropout);
  FLASHRT_TRY(checkRange("first_head", problem.first_head, 0));
  if (problem.dropout > 0 && !problem.dropout_seed.data)
    return invalid("dropout needs dropout_seed");
  if (problem.paged() && (problem.dropout > 0 || problem.probabilities.data || problem.backward))
    return invalid("paged keys take neither dropout, probabilities nor the backward pass");
  return {};
}

/// A gradient needs what it is the gradient of, unless that has no elements to point at.
Status checkGradients(const Problem &problem, const Operands &operands) {
  for (const Operand &gradient : operands) {
    if (gradient.row->role != operand::Role::Gradient || !(problem.*gradient.view).data)
      continue;
    const Operand &primal = operands[&operand::primalOf(*gradient.row) - operand::rows.data()];
    if (primal.isOptional() && !primal.empty() && !(problem.*primal.view).data)
      return invalid(gradient.name, " needs ", primal.name);
  }
  return {};
}

Status checkSameType(const char *name, const flashrt_view &view, const char *otherName,
                     const flashrt_view &other) {
  if (view.dtype != other.dtype)
    return invalid(name, " is ", dtypeName(view.dtype), " but ", otherName, " is ",
                   dtypeName(other.dtype));
  return {};
}

Status checkTypes(const Problem &problem, const Operands &operands) {
  for (const Operand &operand : operands)
    if (const flashrt_view &view = problem.*operand.view; view.data || !operand.isOptional()) {
      FLASHRT_TRY(checkType(operand.name, operand.dtypes, view));
      if (operand.row->types.likeQuery && floatDtypes.contains(view.dtype))
        FLASHRT_TRY(checkSameType(operand.name, view, "query", problem.query));
    }
  FLASHRT_TRY(checkSameType("value", problem.value, "key", problem.key));
  if (!problem.quantized() && (problem.key_scale.data || problem.value_scale.data))
    return invalid("key_scale and value_scale are for 8-bit keys and values, but those are ",
                   dtypeName(problem.key.dtype));
  if (problem.quantized() && problem.backward)
    return invalid("keys and values of ", dtypeName(problem.key.dtype), " have no backward pass");

  const flashrt_view &queries = problem.query_segments, &keys = problem.key_segments;
  if (queries.data && keys.data)
    return checkSameType("key_segments", keys, "query_segments", queries);
  if ((queries.data || keys.data) && problem.query_length > 0 && problem.key_length > 0)
    return invalid("query_segments and key_segments must be given together");
  return {};
}

void resolveDefaults(Problem &problem) {
  forEachView(problem, [&](const operand::Row &row, flashrt_view &view) {
    if (!view.data && !row.types.dtypes.contains(view.dtype)) // An absent view may hold anything.
      view.dtype = FLASHRT_F32;
  });
  if (std::isnan(problem.scale))
    problem.scale = float(1 / std::sqrt(double(problem.key_width)));
  if (problem.empty_rows == FLASHRT_EMPTY_ROWS_FILL_THEN_BIAS && !problem.bias.data &&
      !problem.slopes.data)
    problem.empty_rows = FLASHRT_EMPTY_ROWS_FILL;
  if (problem.causal)
    problem.window_right = 0;
}

// The size of each struct in every release, oldest first. When one grows, append its new size.
constexpr uint64_t paramsSizes[] = {1184, 1296};
constexpr uint64_t gradientsSizes[] = {344};
static_assert(std::end(paramsSizes)[-1] == sizeof(flashrt_attention_params) &&
              std::end(gradientsSizes)[-1] == sizeof(flashrt_attention_gradients));

/// Copies the fields that the caller's release has over `known`, which holds today's defaults.
template <typename Struct>
Status readStruct(const char *name, const Struct *given, std::span<const uint64_t> sizes,
                  const char *init, Struct &known) {
  if (!given)
    return invalid(name, " is null");
  uint64_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size > sizeof known)
    return invalid("struct_size is ", size, " but this library's is ", sizeof known, "; ", name,
                   " comes from a newer release, or did not start from ", init);
  if (std::ranges::find(sizes, size) == sizes.end())
    return invalid("struct_size is ", size, ", which no release of ", name, " had; start from ",
                   init);
  std::memcpy(&known, given, size);
  known.struct_size = sizeof known;
  return {};
}

Status readParams(const flashrt_attention_params *given, flashrt_attention_params &known) {
  flashrt_attention_init(&known);
  return readStruct("params", given, paramsSizes, "flashrt_attention_init()", known);
}

Status readGradients(const flashrt_attention_gradients *given, flashrt_attention_gradients &known) {
  flashrt_gradients_init(&known);
  return readStruct("gradients", given, gradientsSizes, "flashrt_gradients_init()", known);
}

/// A stride that leads to no element may hold anything, but kernels still scale it to bytes.
void tameUnusedStrides(const Operand &operand, flashrt_view &view) {
  for (int axis = 0; axis < 4; ++axis)
    if (int64_t &stride = view.strides[axis]; operand.empty() || operand.sizes[axis] == 1)
      stride = stride < -mostElements || stride > mostElements ? 1 : stride;
}

std::string describe(SizedView a) {
  auto list = [](const int64_t *four) {
    return std::to_string(four[0]) + ", " + std::to_string(four[1]) + ", " +
           std::to_string(four[2]) + " and " + std::to_string(four[3]);
  };
  return "its sizes are " + list(a.sizes.data()) + ", and its strides " + list(a.view.strides);
}

/// Threads write results in no fixed order, and while others still read.
Status checkOverlaps(const Problem &problem, const Operands &operands) {
  struct Present {
    const Operand *operand;
    uintptr_t begin, end;
  };
  std::array<Present, std::tuple_size_v<Operands>> storage;
  size_t count = 0;
  for (const Operand &operand : operands) {
    const auto address = reinterpret_cast<uintptr_t>((problem.*operand.view).data);
    if (const Range bytes = byteSpan(problem, operand); !bytes.empty())
      storage[count++] = {&operand, address + bytes.begin, address + bytes.end};
  }
  const std::span present(storage.data(), count);
  auto sized = [&](const Present &one) {
    return SizedView{problem.*one.operand->view, one.operand->sizes};
  };
  for (const Present &result : present) {
    if (!result.operand->isWritten())
      continue;
    if (overlapsItself(sized(result)))
      return invalid(result.operand->name, " overlaps itself: ", describe(sized(result)));
    for (const Present &other : present)
      if (&other != &result && other.begin < result.end && result.begin < other.end &&
          overlap(sized(result), sized(other)))
        return invalid(result.operand->name, " overlaps ", other.operand->name);
  }
  return {};
}

Status checkAndResolve(Problem &problem) {
  FLASHRT_TRY(checkSizes(problem));
  FLASHRT_TRY(checkFormula(problem));
  FLASHRT_TRY(checkAddressing(problem));
  FLASHRT_TRY(checkTraining(problem));
  FLASHRT_TRY(checkFunctions(problem));
  const Operands operands = operandsOf(problem);
  FLASHRT_TRY(checkGradients(problem, operands));
  FLASHRT_TRY(checkTypes(problem, operands));
  resolveDefaults(problem);
  return {};
}

} // namespace

Status checkRange(const char *name, int64_t value, int64_t low, int64_t high) {
  if (value < low)
    return invalid(name, " must be at least ", low, ", but is ", value);
  if (value > high)
    return invalid(name, " must be at most ", high, ", but is ", value);
  return {};
}

Status checkType(const char *name, Dtypes dtypes, const flashrt_view &view) {
  if (view.reserved != 0)
    return invalid(name, ".reserved must be 0, but is ", view.reserved);
  if (dtypes.contains(view.dtype))
    return {};
  std::string allowed;
  for (flashrt_dtype dtype = 0; size_t(dtype) < dtypeNames.size(); ++dtype)
    if (dtypes.contains(dtype))
      allowed.append(allowed.empty() ? "" : " or ").append(dtypeName(dtype));
  return invalid(name, " must be ", allowed, ", but is ", dtypeName(view.dtype));
}

Status checkMemory(const char *name, SizedView a) {
  if (!a.view.data)
    return invalid(name, ".data is null");
  if (reinterpret_cast<uintptr_t>(a.view.data) % elementSize(a.view.dtype) != 0)
    return invalid(name, ".data is not aligned to its ", elementSize(a.view.dtype),
                   "-byte elements");
  // How long a buffer is cannot be known, but some sizes and strides fit no buffer at all.
  double span = 0, count = 1;
  for (int axis = 0; axis < 4; ++axis) {
    span += std::abs(double(a.view.strides[axis])) * double(a.sizes[axis] - 1);
    count *= double(a.sizes[axis]);
  }
  if (std::max(span, count) > double(mostElements))
    return invalid(name, " would not fit in memory: ", describe(a));
  return {};
}

Status makeProblem(const flashrt_attention_params *params, const flashrt_atom *atoms,
                   Problem &problem) {
  problem = {{}, {}, atoms, false};
  FLASHRT_TRY(readParams(params, problem));
  return checkAndResolve(problem);
}

Status makeBackwardProblem(const flashrt_attention_params *params,
                           const flashrt_attention_gradients *gradients, Problem &problem) {
  problem = {{}, {}, nullptr, true};
  FLASHRT_TRY(readParams(params, problem));
  FLASHRT_TRY(readGradients(gradients, problem));
  forEachView(problem, [](const operand::Row &row, flashrt_view &view) {
    if (!row.belongsTo(/*backward=*/true))
      view = {};
  });
  return checkAndResolve(problem);
}

Status checkBuffers(Problem &problem) {
  const Operands operands = operandsOf(problem);
  for (const Operand &operand : operands) {
    flashrt_view &view = problem.*operand.view;
    if (!view.data && operand.isOptional())
      continue;
    tameUnusedStrides(operand, view);
    if (!operand.empty())
      FLASHRT_TRY(checkMemory(operand.name, {view, operand.sizes}));
  }
  return checkOverlaps(problem, operands);
}

} // namespace flashrt
