// Writes what no clause covers as the score and mask functions of an op.
#ifndef FLASH_LIB_RECOGNITION_FUNCTIONS_H
#define FLASH_LIB_RECOGNITION_FUNCTIONS_H

#include "Match.h"

#include "flash/Analysis/Materializer.h"

namespace mlir::flash {

/// Owns the functions until an op has copied them. Each method fails, and adds nothing that counts,
/// where a dense operand serves better.
class FunctionWriter {
public:
  FunctionWriter(MatchContext &cx, Materializer &materializer, const Roles &roles);

  LogicalResult writeMask(Expr visible);
  LogicalResult writeBias(Expr bias);

  /// `argument` is the node of `logits` that stands for the score. See Scores::argument.
  void writeScore(Expr logits, Expr argument);
  void writeScore(Expr bias, const Masking::HiddenScores &hidden);

  Functions functions;
  SmallVector<Value, 0> captures;

private:
  class Writer;

  FailureOr<Value> writeUnlessDear(Expr e, StringRef what);

  MatchContext &cx;
  Materializer &materializer;
  const Roles &roles;
  Region region;
};

} // namespace mlir::flash

#endif // FLASH_LIB_RECOGNITION_FUNCTIONS_H
