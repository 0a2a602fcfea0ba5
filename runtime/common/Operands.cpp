#include "common/Operands.h"

namespace flashrt {

Operands operandsOf(const Problem &problem) {
  const int64_t b = problem.batch, h = problem.query_heads, g = problem.kv_heads;
  const int64_t i = problem.query_length, j = problem.key_length;
  const int64_t dk = problem.key_width, dv = problem.value_width;

  // The first and third axes of the views that hold tokens.
  const int64_t qb = problem.packedQueries() ? 1 : b;
  const int64_t qt = problem.packedQueries() ? problem.query_tokens : i;
  int64_t kb = problem.packedKeys() ? 1 : b;
  int64_t kt = problem.packedKeys() ? problem.key_tokens : j;
  int64_t pages = 0;
  if (problem.paged()) {
    kb = problem.page_count;
    kt = problem.page_size;
    pages = ceilDiv(j, problem.page_size);
  }

  std::array<int64_t, 4> biasSums = {b, h, i, j};
  for (int axis = 0; axis < 4; ++axis)
    if (problem.grad_bias.strides[axis] == 0)
      biasSums[axis] = 1;

  using P = Problem;
  const bool back = problem.backward;
  const Role gradient = back ? Role::Output : Role::OptionalOutput;
  constexpr Role optional = Role::OptionalInput;
  constexpr Dtypes f32 = {FLASHRT_F32}, flag = {FLASHRT_BOOL}, index = {FLASHRT_I32, FLASHRT_I64};
  return {{
      {"query", &P::query, Role::Input, floatDtypes, {qb, h, qt, dk}},
      {"key", &P::key, Role::Input, floatDtypes, {kb, g, kt, dk}},
      {"value", &P::value, Role::Input, floatDtypes, {kb, g, kt, dv}},
      {"output", &P::output, back ? Role::Input : Role::Output, floatDtypes, {qb, h, qt, dv}},
      {"lse", &P::lse, back ? Role::Input : Role::OptionalOutput, f32, {qb, h, qt, 1}},
      {"runtime_scale", &P::runtime_scale, optional, f32, {1, 1, 1, 1}},
      {"slopes", &P::slopes, optional, f32, {b, h, 1, 1}},
      {"bias", &P::bias, optional, floatDtypes, {b, h, i, j}},
      {"sinks", &P::sinks, optional, f32, {h, 1, 1, 1}},
      {"offsets", &P::offsets, optional, index, {b, 1, 1, 1}},
      {"query_valid", &P::query_valid, optional, flag, {b, i, 1, 1}},
      {"key_valid", &P::key_valid, optional, flag, {b, j, 1, 1}},
      {"query_segments", &P::query_segments, optional, index, {b, i, 1, 1}},
      {"key_segments", &P::key_segments, optional, index, {b, j, 1, 1}},
      {"mask", &P::mask, optional, flag, {b, h, i, j}},
      {"query_starts", &P::query_starts, optional, index, {b + 1, 1, 1, 1}},
      {"key_starts", &P::key_starts, optional, index, {b + 1, 1, 1, 1}},
      {"page_table", &P::page_table, optional, index, {b, pages, 1, 1}},
      {"key_lengths", &P::key_lengths, optional, index, {b, 1, 1, 1}},
      {"dropout_seed",
       &P::dropout_seed,
       problem.dropout > 0 ? Role::Input : optional,
       {FLASHRT_I64},
       {2, 1, 1, 1}},
      {"probabilities", &P::probabilities, Role::OptionalOutput, f32, {b, h, i, j}},
      {"grad_output", &P::grad_output, back ? Role::Input : optional, floatDtypes, {qb, h, qt, dv}},
      {"grad_lse", &P::grad_lse, optional, f32, {qb, h, qt, 1}},
      {"grad_query", &P::grad_query, gradient, floatDtypes, {qb, h, qt, dk}},
      {"grad_key", &P::grad_key, gradient, floatDtypes, {kb, g, kt, dk}},
      {"grad_value", &P::grad_value, gradient, floatDtypes, {kb, g, kt, dv}},
      {"grad_bias", &P::grad_bias, Role::OptionalOutput, f32, biasSums},
      {"grad_sinks", &P::grad_sinks, Role::OptionalOutput, f32, {h, 1, 1, 1}},
  }};
}

Range byteSpan(const Problem &problem, const Operand &operand) {
  const flashrt_view &view = problem.*operand.view;
  if (!view.data || operand.empty())
    return {};
  Range elements{0, 1};
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t reach = (operand.sizes[axis] - 1) * view.strides[axis];
    (reach < 0 ? elements.begin : elements.end) += reach;
  }
  return {elements.begin * elementSize(view.dtype), elements.end * elementSize(view.dtype)};
}

} // namespace flashrt
