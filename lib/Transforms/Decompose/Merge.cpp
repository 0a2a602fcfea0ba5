#include "Merge.h"

using namespace mlir;
using namespace mlir::flash;

static void emitSizeChecks(Emitter &emit, MergeOp op) {
  const Value first = op.getOutputs().front();
  auto requireSame = [&](Value part, ArrayRef<int> dims, StringRef name) {
    for (auto [own, dim] : llvm::enumerate(dims))
      emit.require(emit.equal(emit.dim(part, own), emit.dim(first, dim)),
                   name + " and the first output differ in size");
  };
  for (Value output : op.getOutputs().drop_front())
    requireSame(output, Access::identity(first).loops, "an output");
  for (Value lse : op.getLses())
    requireSame(lse, op.getRowDims(), "an lse");
  if (op.getSinks() && op.getSinks().getType().getDimSize(0) != 1)
    requireSame(op.getSinks(), op.getLayout().getValue().result.head, "sinks");
}

/// Each lse and then the sinks, given the loops over an lse's dimensions.
static SmallVector<Access> accessRows(MergeOp op, ArrayRef<int> loops) {
  SmallVector<Access> rows;
  for (Value lse : op.getLses())
    rows.push_back({lse, SmallVector<int, 4>(loops)});
  if (auto sinks = op.getSinks())
    rows.push_back(
        {sinks, {sinks.getType().getDimSize(0) == 1 ? Access::kBroadcast : loops.end()[-2]}});
  return rows;
}

/// A row's peak and mass. Every part has counted the sink, so all but one give it back.
static std::pair<Value, Value> combine(Emitter &emit, MergeOp op, ValueRange rows) {
  const size_t parts = op.getLses().size();
  Value peak = rows[0], mass = emit.f32(0);
  for (Value lse : rows.slice(1, parts - 1))
    peak = emit.max(peak, lse);
  for (Value lse : rows.take_front(parts))
    mass = emit.add(mass, emit.weigh(lse, peak));
  if (op.getSinks())
    mass = emit.sub(mass, emit.mul(emit.weigh(rows[parts], peak), emit.f32(parts - 1)));
  return {peak, mass};
}

SmallVector<Value> flash::emitMerge(Emitter &emit, MergeOp op) {
  emitSizeChecks(emit, op);
  const size_t parts = op.getLses().size();
  SmallVector<Access> inputs = llvm::map_to_vector(op.getOutputs(), Access::identity);
  inputs.append(accessRows(op, op.getRowDims()));
  const Value output = emit.generic(
      inputs, Access::identity(emit.emptyLike(op->getOpResult(0))), [&](ValueRange in) {
        const ValueRange rows = in.drop_front(parts);
        const auto [peak, mass] = combine(emit, op, rows);
        const Value zero = emit.f32(0);
        Value sum = zero;
        SmallVector<Value> areNan;
        for (size_t part : llvm::seq(parts)) {
          const Value term = emit.mul(emit.weigh(rows[part], peak), emit.toF32(in[part]));
          sum = emit.select(emit.equal(rows[part], emit.minusInfinity()), sum, emit.add(sum, term));
          areNan.push_back(emit.isNan(in[part]));
        }
        const Value mean = emit.div(sum, mass);
        const Value empty = emit.select(emit.all(areNan), emit.nan(), zero);
        return emit.convert(emit.select(emit.equal(mass, zero), empty, mean), in.back().getType());
      });
  const Access lse = Access::identity(emit.emptyLike(op->getOpResult(1)));
  return {output, emit.generic(accessRows(op, lse.loops), lse, [&](ValueRange rows) {
            const auto [peak, mass] = combine(emit, op, rows);
            return emit.add(peak, math::LogOp::create(emit, mass));
          })};
}

//   share[p]       = exp(lses[p] - lse)
//   row            = grad_lse - dot(grad_output, output)
//   grad_outputs[p] = share[p] * grad_output
//   grad_lses[p]   = share[p] * (dot(grad_output, outputs[p]) + row)
//   grad_sinks     = (1 - parts) * sum of exp(sinks - lse) * row
SmallVector<Value> flash::emitMergeGradients(Emitter &emit, MergeOp op, Value gradOutput,
                                             Value gradLse) {
  const auto whole = Access::identity;
  const size_t parts = op.getLses().size();
  const Value zero = emit.f32(0);
  const SmallVector<int, 4> rowDims(op.getRowDims());
  const Access rows = whole(emit.zerosLike(op.getLse(), emit.getF32Type()));

  // A part without a share has no effect, whatever it holds.
  auto scaled = [&](Value share, Value term) {
    return emit.select(emit.equal(share, zero), zero, emit.mul(share, term));
  };
  auto shareOf = [&](size_t part) {
    return emit.generic(accessRows(op, rows.loops), rows, [&](ValueRange in) {
      const auto [peak, mass] = combine(emit, op, in);
      return scaled(emit.weigh(in[part], peak), emit.div(emit.f32(1), mass));
    });
  };
  auto dotWith = [&](Value output) {
    return emit.generic({whole(gradOutput), whole(output)}, {rows.tensor, rowDims},
                        [&](ValueRange in) {
                          return emit.add(in[2], emit.mul(emit.toF32(in[0]), emit.toF32(in[1])));
                        });
  };
  const Value row = emit.generic({whole(gradLse), whole(dotWith(op.getOutput()))}, rows,
                                 [&](ValueRange in) { return emit.sub(in[0], in[1]); });

  SmallVector<Value> gradients(2 * parts);
  for (auto [part, output] : llvm::enumerate(op.getOutputs())) {
    const Value share = shareOf(part);
    gradients[part] =
        emit.generic({{share, rowDims}, whole(gradOutput)},
                     whole(emit.emptyLike(op->getOpResult(0))), [&](ValueRange in) {
                       return emit.convert(scaled(in[0], emit.toF32(in[1])), in[2].getType());
                     });
    gradients[parts + part] =
        emit.generic({whole(share), whole(dotWith(output)), whole(row)}, rows,
                     [&](ValueRange in) { return scaled(in[0], emit.add(in[1], in[2])); });
  }
  if (op.getSinks()) {
    Access sums = accessRows(op, rows.loops).back();
    sums.tensor = emit.zerosLike(op.getSinks(), emit.getF32Type());
    gradients.push_back(emit.generic({whole(shareOf(parts)), whole(row)}, sums, [&](ValueRange in) {
      return emit.sub(in[2], emit.mul(emit.f32(parts - 1), scaled(in[0], in[1])));
    }));
  }
  return gradients;
}
