#include "SelfContained.h"

#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/MemoryBufferRef.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::flash {
namespace {

using llvm::Instruction;

/// The conversions of 16-bit floats, under the names that instruction selection calls. Such a call
/// binds to the definition in its own object. They round to nearest even, as ShortFloats.h does.
constexpr llvm::StringLiteral kShortFloatRoutines = R"(
define internal float @__extendhfsf2(half %x) nounwind {
  %short = bitcast half %x to i16
  %bits = zext i16 %short to i32
  %size = and i32 %bits, u0x7fff

  ; The exponent's bias grows by 112, and its largest value by twice that.
  %is_finite = icmp ult i32 %size, u0x7c00
  %gap = select i1 %is_finite, i32 u0x38000000, i32 u0x70000000
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, %gap

  ; A subnormal is a count of steps of 2^-24.
  %steps = sitofp i32 %size to float
  %tiny = fmul float %steps, 0x3E70000000000000
  %subnormal = bitcast float %tiny to i32
  %is_subnormal = icmp ult i32 %size, u0x400
  %wide = select i1 %is_subnormal, i32 %subnormal, i32 %normal

  %high = shl i32 %bits, 16
  %sign = and i32 %high, u0x80000000
  %signed = or i32 %wide, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define internal half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, u0x7fffffff

  ; Adds just under half a step, or half if the last bit kept is odd.
  %kept = lshr i32 %size, 13
  %odd = and i32 %kept, 1
  %rebiased = sub i32 %size, u0x38000000
  %almost = add i32 %rebiased, u0xfff
  %rounded = add i32 %almost, %odd
  %normal = lshr i32 %rounded, 13

  ; Floats near one half are spaced as f16's subnormals are, so an addition rounds those.
  %magnitude = bitcast i32 %size to float
  %sum = fadd float %magnitude, 0.5
  %sum_bits = bitcast float %sum to i32
  %subnormal = and i32 %sum_bits, u0x7ff
  %is_subnormal = icmp ult i32 %size, u0x38800000 ; 2^-14
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal

  %is_nan = icmp ugt i32 %size, u0x7f800000
  %special = select i1 %is_nan, i32 u0x7e00, i32 u0x7c00
  %fits = icmp ult i32 %size, u0x47800000 ; 2^16
  %narrow = select i1 %fits, i32 %finite, i32 %special

  %high = lshr i32 %bits, 16
  %sign = and i32 %high, u0x8000
  %signed = or i32 %narrow, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}

define internal bfloat @__truncsfbf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %kept = lshr i32 %bits, 16
  %odd = and i32 %kept, 1
  %almost = add i32 %bits, u0x7fff
  %rounded = add i32 %almost, %odd
  %number = lshr i32 %rounded, 16

  %quiet = or i32 %kept, u0x40
  %is_nan = fcmp uno float %x, %x
  %narrow = select i1 %is_nan, i32 %quiet, i32 %number
  %short = trunc i32 %narrow to i16
  %result = bitcast i16 %short to bfloat
  ret bfloat %result
}

; Rounds toward zero, and sets the last bit if anything was lost. A second rounding, to a much
; shorter type, then gives what a single one would.
define internal float @flash.round_to_odd(double %x) nounwind {
  %nearest = fptrunc double %x to float
  %back = fpext float %nearest to double
  %size = call double @llvm.fabs.f64(double %x)
  %back_size = call double @llvm.fabs.f64(double %back)
  %grew = fcmp ogt double %back_size, %size
  %lost = fcmp one double %back, %x

  %bits = bitcast float %nearest to i32
  %excess = zext i1 %grew to i32
  %truncated = sub i32 %bits, %excess
  %sticky = zext i1 %lost to i32
  %odd = or i32 %truncated, %sticky
  %result = bitcast i32 %odd to float
  ret float %result
}

define internal half @__truncdfhf2(double %x) nounwind {
  %odd = call float @flash.round_to_odd(double %x)
  %result = call half @__truncsfhf2(float %odd)
  ret half %result
}

define internal bfloat @__truncdfbf2(double %x) nounwind {
  %odd = call float @flash.round_to_odd(double %x)
  %result = call bfloat @__truncsfbf2(float %odd)
  ret bfloat %result
}
)";

bool touchesShortFloat(const Instruction &op) {
  const auto isShort = [](const llvm::Value *value) {
    return value->getType()->getScalarType()->is16bitFPTy();
  };
  return isShort(&op) || llvm::any_of(op.operand_values(), isShort);
}

/// Whether `type` is too wide for the processor, but not so wide that LLVM spells its division and
/// its conversions out. For those between, it calls __divti3, __floattisf and their like.
bool isDoubleWord(llvm::Type *type) {
  return type->getScalarSizeInBits() > 64 && type->getScalarSizeInBits() <= 128;
}

/// Computes `op` on integers of 256 bits, if it is a division or a conversion of a double word.
llvm::Value *widen(llvm::IRBuilder<> &builder, Instruction &op) {
  const unsigned code = op.getOpcode();
  const auto wide = [](llvm::Type *type) { return type->getWithNewBitWidth(256); };
  const auto operand = [&](unsigned number) {
    llvm::Value *value = op.getOperand(number);
    const bool isSigned =
        code == Instruction::SDiv || code == Instruction::SRem || code == Instruction::SIToFP;
    return builder.CreateIntCast(value, wide(value->getType()), isSigned);
  };

  llvm::Type *type = op.getType();
  if (op.isIntDivRem() && isDoubleWord(type)) {
    llvm::Value *dividend = operand(0), *divisor = operand(1);
    return builder.CreateTrunc(builder.CreateBinOp(Instruction::BinaryOps(code), dividend, divisor),
                               type);
  }
  if (llvm::isa<llvm::FPToSIInst, llvm::FPToUIInst>(op) && isDoubleWord(type))
    return builder.CreateTrunc(
        builder.CreateCast(Instruction::CastOps(code), op.getOperand(0), wide(type)), type);
  if (llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(op) &&
      isDoubleWord(op.getOperand(0)->getType()))
    return builder.CreateCast(Instruction::CastOps(code), operand(0), type);
  return nullptr;
}

/// The same value from a function that every C library has, if `call` would need another.
llvm::Value *useCommonFunction(llvm::IRBuilder<> &builder, llvm::IntrinsicInst &call) {
  // Only newer C libraries have roundeven. In the default rounding mode, rint is the same.
  if (call.getIntrinsicID() == llvm::Intrinsic::roundeven)
    return builder.CreateUnaryIntrinsic(llvm::Intrinsic::rint, call.getOperand(0));
  if (call.getIntrinsicID() != llvm::Intrinsic::powi)
    return nullptr;

  // __powisf2 becomes pow, in the type that holds every exponent exactly.
  llvm::Type *wide = call.getType()->getWithNewType(builder.getDoubleTy());
  llvm::Value *exponent = builder.CreateSIToFP(call.getOperand(1), builder.getDoubleTy());
  if (auto *vector = llvm::dyn_cast<llvm::VectorType>(wide))
    exponent = builder.CreateVectorSplat(vector->getElementCount(), exponent);
  llvm::Value *base = builder.CreateFPCast(call.getOperand(0), wide);
  return builder.CreateFPCast(builder.CreateBinaryIntrinsic(llvm::Intrinsic::pow, base, exponent),
                              call.getType());
}

} // namespace

void makeSelfContained(llvm::Module &module) {
  bool hasShortFloats = false;
  for (llvm::Function &function : module)
    for (Instruction &op : llvm::make_early_inc_range(llvm::instructions(function))) {
      hasShortFloats |= touchesShortFloat(op);
      llvm::IRBuilder<> builder(&op);
      auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&op);
      if (llvm::Value *equal = call ? useCommonFunction(builder, *call) : widen(builder, op)) {
        op.replaceAllUsesWith(equal);
        op.eraseFromParent();
      }
    }

  llvm::SMDiagnostic problem;
  if (hasShortFloats && llvm::parseAssemblyInto({kShortFloatRoutines, "short floats"}, &module,
                                                /*Index=*/nullptr, problem))
    llvm::reportFatalInternalError(problem.getMessage());
}

} // namespace mlir::flash
