// SPDX-License-Identifier: GPL-2.0
//
// The CPU may mispredict the compare of a promoted call, and so run the callee
// with arguments that were meant for another target. A guard before the call
// prevents harm: it repeats the compare, and replaces each pointer argument by
// an unmapped poison address if the target is not the callee. Compare and guard
// are inline assembly, so that LLVM cannot fold them away.

#include "Transform/Promotion.h"
#include "Support/KernelInterface.h"
#include "Support/Options.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using namespace pibe;

/// One asm statement guards at most this many arguments, so that all its
/// operands fit in registers.
static constexpr size_t MaxGuardedAtOnce = 6;
static constexpr double BranchWeightScale = 1 << 20;

/// This metadata marks each compare and guard. The first two operands of both
/// are the function pointer and the callee.
static constexpr StringLiteral GuessKind = "pibe.guess";
static constexpr unsigned FirstGuardedOperand = 3;

static CallInst *createPureAsm(IRBuilder<> &B, Type *Result, StringRef Text,
                               StringRef Constraints, ArrayRef<Value *> Args) {
  SmallVector<Type *> Types;
  for (Value *Arg : Args)
    Types.push_back(Arg->getType());
  CallInst *Call = B.CreateCall(
      InlineAsm::get(FunctionType::get(Result, Types, false), Text, Constraints,
                     /*hasSideEffects=*/false),
      Args);
  Call->setDoesNotAccessMemory();
  Call->setDoesNotThrow();
  Call->addFnAttr(Attribute::WillReturn);
  Call->setMetadata(GuessKind, MDNode::get(B.getContext(), {}));
  return Call;
}

/// Compare in assembly. After a compare that it understood, LLVM would replace
/// the pointer by the callee, and the guard would compare the callee with
/// itself.
static Value *createHiddenCompare(IRBuilder<> &B, Value *Pointer,
                                  Function &Callee) {
  Value *Equal = createPureAsm(B, B.getInt8Ty(), "cmpq $2, $1",
                               "={@ccz},r,i,~{flags}", {Pointer, &Callee});
  return B.CreateICmpNE(Equal, B.getInt8(0));
}

static void guardArguments(CallBase &Direct, Value *Pointer,
                           ArrayRef<Use *> Guarded) {
  IRBuilder<> B(&Direct);
  size_t N = Guarded.size();
  SmallVector<Value *> Args = {Pointer, Direct.getCalledOperand(),
                               B.getInt64(Poison)};
  SmallVector<Type *> Results;
  std::string Text = formatv("cmpq ${0}, ${1}", N + 1, N), Outputs, Ties;
  for (auto [I, Arg] : enumerate(Guarded)) {
    Text += formatv("; cmovneq ${0}, ${1}", N + 2, I);
    Outputs += "=r,";
    Ties += formatv("{0},", I);
    Args.push_back(Arg->get());
    Results.push_back(Arg->get()->getType());
  }

  Value *Guard = createPureAsm(
      B, N == 1 ? Results.front() : StructType::get(B.getContext(), Results),
      Text, Outputs + "r,i,r," + Ties + "~{flags}", Args);
  for (auto [I, Arg] : enumerate(Guarded))
    Arg->set(N == 1 ? Guard : B.CreateExtractValue(Guard, I));
}

/// Guard the pointer arguments that the callee uses. Unless \p TypesKnown, any
/// argument may be a pointer.
static void guard(CallBase &Direct, Value *Pointer, bool TypesKnown) {
  Function &Callee = *Direct.getCalledFunction();
  SmallVector<Use *> Guarded;
  for (Use &Arg : Direct.args()) {
    unsigned Index = Direct.getArgOperandNo(&Arg);
    // A live patch may use an argument that the callee ignores.
    bool Ignored = !opts::LivePatches && Callee.hasExactDefinition() &&
                   !Callee.hasFnAttribute(Attribute::Naked) &&
                   Index < Callee.arg_size() &&
                   Callee.getArg(Index)->use_empty();
    if ((Arg->getType()->isPointerTy() || !TypesKnown) && !Ignored &&
        !isa<ConstantPointerNull, UndefValue>(Arg))
      Guarded.push_back(&Arg);
  }
  for (size_t I = 0; I < Guarded.size(); I += MaxGuardedAtOnce)
    guardArguments(
        Direct, Pointer,
        ArrayRef(Guarded).drop_front(I).take_front(MaxGuardedAtOnce));
}

CallBase &pibe::promoteCall(CallBase &Call, Function &Callee, double Share) {
  bool Guarded = opts::Policy != Policy::Paper;
  Value *Pointer = Call.getCalledOperand();
  IRBuilder<> B(&Call);
  Value *Hit = Guarded ? createHiddenCompare(B, Pointer, Callee)
                       : B.CreateICmpEQ(Pointer, &Callee);

  Instruction *Then, *Else;
  SplitBlockAndInsertIfThenElse(
      Hit, &Call, &Then, &Else,
      MDBuilder(B.getContext())
          .createBranchWeights(1 + Share * BranchWeightScale,
                               1 + (1 - Share) * BranchWeightScale));
  BasicBlock *Join = Call.getParent();
  Call.moveBefore(*Else->getParent(), Else->getIterator());

  // The callee has passed the kCFI check already, at compile time.
  bool SameType = Call.getFunctionType() == Callee.getFunctionType();
  CallBase *Direct;
  if (SameType) {
    Direct = CallBase::Create(&Call, ArrayRef<OperandBundleDef>(),
                              Then->getIterator());
    Direct->setCalledFunction(&Callee);
  } else {
    auto *Shorter = CallInst::Create(
        &Callee,
        SmallVector<Value *>(Call.arg_begin(),
                             Call.arg_begin() + Callee.arg_size()),
        "", Then->getIterator());
    Shorter->setTailCallKind(cast<CallInst>(Call).getTailCallKind());
    Shorter->setCallingConv(Call.getCallingConv());
    Shorter->setAttributes(AttributeList::get(
        Call.getContext(), Call.getAttributes().getFnAttrs(), {}, {}));
    Shorter->setDebugLoc(Call.getDebugLoc());
    Direct = Shorter;
  }
  if (Guarded)
    guard(*Direct, Pointer, SameType);

  if (!Call.use_empty()) {
    PHINode *Result = PHINode::Create(Call.getType(), 2, "", Join->begin());
    Call.replaceAllUsesWith(Result);
    Result->addIncoming(Direct, Then->getParent());
    Result->addIncoming(&Call, Else->getParent());
  }
  return *Direct;
}

/// The result of \p Guard when it poisons nothing: its arguments, unchanged.
static Value *unguardedArguments(CallInst &Guard) {
  if (!Guard.getType()->isStructTy())
    return Guard.getArgOperand(FirstGuardedOperand);
  IRBuilder<> B(&Guard);
  Value *All = PoisonValue::get(Guard.getType());
  for (auto [I, Arg] : enumerate(drop_begin(Guard.args(), FirstGuardedOperand)))
    All = B.CreateInsertValue(All, Arg, I);
  return All;
}

bool pibe::foldSettledGuesses(Function &F) {
  bool Changed = false;
  for (Instruction &I : make_early_inc_range(instructions(F))) {
    auto *Guess = dyn_cast<CallInst>(&I);
    if (!Guess || !Guess->getMetadata(GuessKind) ||
        !isa<Function>(Guess->getArgOperand(0)))
      continue;
    // Two names of one function would fold as a miss, to the same effect.
    bool Hit = Guess->getArgOperand(0) == Guess->getArgOperand(1);
    bool IsGuard = Guess->arg_size() > FirstGuardedOperand;
    if (IsGuard && !Hit)
      continue;
    Guess->replaceAllUsesWith(IsGuard
                                  ? unguardedArguments(*Guess)
                                  : ConstantInt::get(Guess->getType(), Hit));
    Guess->eraseFromParent();
    Changed = true;
  }
  return Changed;
}
