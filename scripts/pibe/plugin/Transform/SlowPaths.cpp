// SPDX-License-Identifier: GPL-2.0

#include "Transform/SlowPaths.h"
#include "Profile/Counts.h"
#include "Rules/KernelRules.h"
#include "Support/Size.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/ProfDataUtils.h"
#include "llvm/Transforms/Utils/CodeExtractor.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"
#include <numeric>

using namespace llvm;
using namespace pibe;

/// A slow path runs at most this often for each entry of its function.
static constexpr double SlowShare = 0.01;
/// The size of the call to a slow path, and of the smallest path worth one.
static constexpr unsigned CallBytes = 32, MinSlowPathBytes = 96;
/// The most arguments and results that fit in registers. With more, the fast
/// path would need a stack frame.
static constexpr unsigned MaxInputs = 6, MaxResults = 2;

using Region = SmallVector<BasicBlock *>;

/// Whether \p Block is rarely entered, according to the profile or unlikely(),
/// or because it is behind a static key that is off.
static bool startsSlowPath(BasicBlock &Block) {
  BasicBlock *From = Block.getSinglePredecessor();
  if (!From)
    return false;
  Instruction *Branch = From->getTerminator();
  if (auto *AsmGoto = dyn_cast<CallBrInst>(Branch))
    return AsmGoto->getDefaultDest() != &Block;

  SmallVector<uint32_t> Weights;
  if (!extractBranchWeights(*Branch, Weights))
    return false;
  return Weights[GetSuccessorNumber(From, &Block)] <=
         SlowShare * std::accumulate(Weights.begin(), Weights.end(), 0.0);
}

/// The counts of the call in \p Blocks that runs most.
static CallCount hottestCall(ArrayRef<BasicBlock *> Blocks) {
  CallCount Most;
  for (BasicBlock *Block : Blocks)
    for (Instruction &I : *Block)
      if (auto *Call = dyn_cast<CallBase>(&I)) {
        CallCount Count = getCount(*Call);
        Most = {std::max(Most.Here, Count.Here),
                std::max(Most.Profiled, Count.Profiled)};
      }
  return Most;
}

static bool fitsInRegisters(const Region &Blocks) {
  SmallPtrSet<const BasicBlock *, 16> Inside(Blocks.begin(), Blocks.end());
  SmallPtrSet<const Value *, 8> Inputs, Results, Exits;
  for (const BasicBlock *Block : Blocks) {
    for (const Instruction &I : *Block) {
      for (const Value *Operand : I.operands())
        if (auto *Def = dyn_cast<Instruction>(Operand);
            isa<Argument>(Operand) ||
            (Def && !Inside.contains(Def->getParent())))
          Inputs.insert(Operand);
      for (const User *U : I.users())
        if (!Inside.contains(cast<Instruction>(U)->getParent()))
          Results.insert(isa<PHINode>(U) ? U : &I);
    }
    // Where two ways out meet, the region has to choose the value.
    for (const BasicBlock *To : successors(Block))
      if (!Inside.contains(To) && !Exits.insert(To).second)
        for (const PHINode &Phi : To->phis())
          Results.insert(&Phi);
  }
  // A region without an exit would become a noreturn function that objtool does
  // not know of.
  return !Exits.empty() && Inputs.size() <= MaxInputs &&
         Results.size() + (Exits.size() > 1) <= MaxResults;
}

static unsigned regionBytes(const Region &Blocks) {
  unsigned Bytes = 0;
  for (const BasicBlock *Block : Blocks)
    Bytes += estimateBytes(*Block);
  return Bytes;
}

static SmallVector<Region> findSlowPaths(Function &F, double Entries) {
  if (!maySplit(F))
    return {};

  DominatorTree DT(F);
  SmallVector<Region> Paths;
  SmallVector<DomTreeNode *> Pending = {DT.getRootNode()};
  while (!Pending.empty()) {
    DomTreeNode *Node = Pending.pop_back_val();
    if (startsSlowPath(*Node->getBlock())) {
      Region Blocks;
      DT.getDescendants(Node->getBlock(), Blocks);
      if (regionBytes(Blocks) < MinSlowPathBytes)
        continue;
      if (hottestCall(Blocks).Here <= SlowShare * Entries &&
          all_of(make_pointee_range(Blocks), mayMove) &&
          fitsInRegisters(Blocks) && CodeExtractor(Blocks).isEligible()) {
        Paths.push_back(std::move(Blocks));
        continue;
      }
    }
    append_range(Pending, Node->children());
  }
  return Paths;
}

unsigned pibe::slowPathBytes(Function &F, double Entries) {
  unsigned Bytes = 0;
  for (const Region &Blocks : findSlowPaths(F, Entries))
    Bytes += regionBytes(Blocks) - CallBytes;
  return Bytes;
}

/// CodeExtractor passes results through its caller's frame, and that would cost
/// the fast path a stack canary. Return the last \p Outputs arguments instead.
static CallInst &returnInRegisters(CallInst &Call, unsigned Outputs) {
  Function &Old = *Call.getCalledFunction();
  unsigned Inputs = Call.arg_size() - Outputs;
  SmallVector<AllocaInst *> Slots;
  SmallVector<Type *> Results;
  for (Value *Slot : drop_begin(Call.args(), Inputs)) {
    Slots.push_back(cast<AllocaInst>(Slot));
    Results.push_back(Slots.back()->getAllocatedType());
  }
  if (!Call.getType()->isVoidTy())
    Results.push_back(Call.getType());

  auto *Result = StructType::get(Call.getContext(), Results);
  Function *New = Function::Create(
      FunctionType::get(
          Result, Old.getFunctionType()->params().take_front(Inputs), false),
      Old.getLinkage(), "", Old.getParent());
  New->addFnAttrs(
      AttrBuilder(Call.getContext(), Old.getAttributes().getFnAttrs()));
  New->copyMetadata(&Old, 0);
  New->takeName(&Old);
  New->splice(New->end(), &Old);

  IRBuilder<> B(&New->front(), New->front().begin());
  SmallVector<AllocaInst *> Locals;
  for (Argument &Arg : Old.args()) {
    if (Arg.getArgNo() >= Inputs)
      Locals.push_back(B.CreateAlloca(Results[Arg.getArgNo() - Inputs]));
    Arg.replaceAllUsesWith(
        Arg.getArgNo() < Inputs
            ? static_cast<Value *>(New->getArg(Arg.getArgNo()))
            : Locals.back());
  }
  for (BasicBlock &Block : *New)
    if (auto *Return = dyn_cast<ReturnInst>(Block.getTerminator())) {
      B.SetInsertPoint(Return);
      Value *All = PoisonValue::get(Result);
      for (auto [I, Local] : enumerate(Locals))
        All = B.CreateInsertValue(All, B.CreateLoad(Results[I], Local), I);
      if (Value *Exit = Return->getReturnValue())
        All = B.CreateInsertValue(All, Exit, Outputs);
      B.CreateRet(All);
      Return->eraseFromParent();
    }

  B.SetInsertPoint(&Call);
  CallInst *NewCall =
      B.CreateCall(New, SmallVector<Value *>(drop_end(Call.args(), Outputs)));
  for (auto [I, Slot] : enumerate(Slots))
    B.CreateStore(B.CreateExtractValue(NewCall, I), Slot);
  if (!Call.getType()->isVoidTy())
    Call.replaceAllUsesWith(B.CreateExtractValue(NewCall, Outputs));
  Call.eraseFromParent();
  Old.eraseFromParent();

  DominatorTree CallerTree(*NewCall->getFunction()), CalleeTree(*New);
  PromoteMemToReg(Slots, CallerTree);
  PromoteMemToReg(Locals, CalleeTree);
  return *NewCall;
}

/// Makes every local of \p F live from its entry to its return. CodeExtractor
/// moves a local only by its lifetime markers, and moves those by rules that
/// fail in loops. Without them a slow path just borrows its parent's locals.
/// They stop sharing stack slots, but the limits on frames assume no sharing.
static void pinLocals(Function &F) {
  for (Instruction &I : make_early_inc_range(instructions(F)))
    if (I.isLifetimeStartOrEnd())
      I.eraseFromParent();
}

SmallVector<CallBase *> pibe::splitSlowPaths(Function &F, double Entries) {
  SmallVector<CallBase *> Calls;
  for (const Region &Blocks : findSlowPaths(F, Entries)) {
    pinLocals(F);
    CallCount Count = hottestCall(Blocks);
    SetVector<Value *> Inputs, Outputs;
    // pahole leaves a function out of BTF if its name also occurs with a
    // suffix, unless that has "part" or "cold". objtool takes the latter for
    // code that runs in its parent's frame.
    CodeExtractor Extractor(Blocks, nullptr, false, nullptr, nullptr, nullptr,
                            false, false, nullptr, "part.slow");
    Function *Slow = Extractor.extractCodeRegion(CodeExtractorAnalysisCache(F),
                                                 Inputs, Outputs);
    if (!Slow)
      continue;

    auto *Call = cast<CallInst>(Slow->user_back());
    if (!Outputs.empty())
      Call = &returnInRegisters(*Call, Outputs.size());
    Slow = Call->getCalledFunction();
    Slow->removeFnAttr(Attribute::AlwaysInline);
    Slow->addFnAttr(Attribute::NoInline);
    // A tracer should see no call that the source does not make.
    Slow->removeFnAttr("fentry-call");
    // In lock text, only the call's own noinline counts.
    Call->setIsNoInline();
    Slow->setSection(F.getSection());
    Slow->setAlignment(F.getAlign());
    setCount(*Call, Count);
    Calls.push_back(Call);
  }
  return Calls;
}
