#include "cuda/Tables.h"

#include "common/Operands.h"
#include "common/Validation.h"
#include "cuda/Images.h"
#include "cuda/Schedule.h"
#include "cuda/kernels/TableArguments.h"
#include "flashrt/operands.h"

namespace flashrt::cuda {
namespace {

using operand::Axis;

static_assert(std::ranges::count_if(operand::rows, [](const operand::Row &row) {
                return row.isWritten(false) || row.isWritten(true);
              }) <= TableArguments::kMostResults);

Result resultOf(const Problem &problem, const Operand &written) {
  const operand::Axes &axes = written.row->axes;
  const bool packed = (axes.contains(Axis::QueryTokens) && problem.packedQueries()) ||
                      (axes.contains(Axis::KeyTokens) && problem.packedKeys());
  Result result{problem.*written.view, {}};
  for (size_t index = 0; index < 4; ++index)
    result.axes[index] = {Result::Shared, written.sizes[index]};
  for (size_t index = 0; index < axes.size(); ++index) {
    Result::Kind &kind = result.axes[index].kind;
    // A gradient with a stride of zero holds the sum over all sequences.
    if (axes[index] == Axis::Batch && !packed && result.view.strides[index] != 0)
      kind = Result::Sequences;
    else if (axes[index] == Axis::QueryTokens && packed)
      kind = Result::PackedQueries;
    else if (axes[index] == Axis::KeyTokens && packed)
      kind = Result::PackedKeys;
  }
  return result;
}

} // namespace

Status launchTableCheck(const Card &card, const Problem &problem) {
  TableArguments args{problem, 0, {}};
  if (problem.hasFunctions() && hasRows(problem))
    args.problem.functionFault = faultWordOf(problem);
  for (const Operand &operand : operandsOf(problem))
    if (operand.isWritten() && !byteSpan(problem, operand).empty())
      args.results[args.resultCount++] = resultOf(problem, operand);
  return card.launch({flashrt_image_tables, "check_tables", {problem.batch, 1, 1}, kTableWarps, 0},
                     &args, problem.stream);
}

Status takeTableFault(const Card &card, void *stream) {
  CUdeviceptr address = 0;
  FLASHRT_TRY(card.findVariable(flashrt_image_tables, "first_fault", address));
  FLASHRT_TRY_DRIVER(cuStreamSynchronize, static_cast<CUstream>(stream));

  // A kernel on another stream may be writing it. The fault is whole once the state says so.
  FaultRecord record;
  FLASHRT_TRY_DRIVER(cuMemcpyDtoH, &record.state, address, sizeof record.state);
  if (record.state != FaultRecord::kWritten)
    return {};
  FLASHRT_TRY_DRIVER(cuMemcpyDtoH, &record, address, sizeof record);
  FLASHRT_TRY_DRIVER(cuMemsetD32Async, address, FaultRecord::kFree, 1,
                     static_cast<CUstream>(stream));
  FLASHRT_TRY_DRIVER(cuStreamSynchronize, static_cast<CUstream>(stream));
  return describe(record.fault);
}

} // namespace flashrt::cuda
