// SPDX-License-Identifier: GPL-2.0

#include "Transform/Gates.h"
#include "Output/Tables.h"
#include "Support/KernelInterface.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ModRef.h"
#include "llvm/Support/Regex.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using namespace pibe;

/// Until writeGates(), a gate is an empty "asm goto" with this attribute, which
/// names the functions that open it. Unlike metadata, an attribute is never
/// dropped, and keeps LLVM from merging calls in which it differs.
static constexpr StringLiteral OpenedBy = "pibe-opened-by";
static constexpr StringLiteral RealCall = "pibe-real-call";

static InlineAsm *gateAsm(LLVMContext &Context, StringRef Text) {
  return InlineAsm::get(FunctionType::get(Type::getVoidTy(Context), false),
                        Text, "!i", /*hasSideEffects=*/true);
}

static StringRef openers(const CallBase &Gate) {
  return Gate.getFnAttr(OpenedBy).getValueAsString();
}

static void setOpeners(CallBase &Gate, StringRef Names) {
  Gate.addFnAttr(Attribute::get(Gate.getContext(), OpenedBy, Names));
}

static bool endsInGate(const BasicBlock &Block) {
  auto *Jump = dyn_cast<CallBrInst>(Block.getTerminator());
  return Jump && Jump->hasFnAttr(OpenedBy);
}

static CallBrInst *gateOf(BasicBlock &Block) {
  return endsInGate(Block) ? cast<CallBrInst>(Block.getTerminator()) : nullptr;
}

bool pibe::hasGate(const Function &F) { return any_of(F, endsInGate); }

bool pibe::isRealCall(const CallBase &Call) { return Call.hasFnAttr(RealCall); }

CallBase &pibe::placeGate(CallBase &Call) {
  LLVMContext &Context = Call.getContext();
  BasicBlock *Head = Call.getParent();
  BasicBlock *Closed = Head->splitBasicBlock(&Call);
  BasicBlock *Join = Closed->splitBasicBlock(Call.getNextNode());
  auto *Open = BasicBlock::Create(Context, "", Head->getParent(), Join);

  Head->getTerminator()->eraseFromParent();
  IRBuilder<> B(Head);
  B.SetCurrentDebugLocation(Call.getDebugLoc());
  InlineAsm *Empty = gateAsm(Context, "");
  CallBrInst *Gate =
      B.CreateCallBr(Empty->getFunctionType(), Empty, Closed, Open);
  // What the caller knows about memory still holds in the copy.
  Gate->setOnlyAccessesInaccessibleMemory();
  Gate->setDoesNotThrow();
  Gate->addFnAttr(Attribute::WillReturn);
  setOpeners(*Gate, Call.getCalledFunction()->getName());

  B.SetInsertPoint(Open);
  auto *Real = B.Insert(cast<CallBase>(Call.clone()));
  Real->setIsNoInline();
  Real->addFnAttr(Attribute::get(Context, RealCall));
  B.CreateBr(Join);

  if (!Call.getType()->isVoidTy()) {
    PHINode *Result = PHINode::Create(Call.getType(), 2, "", Join->begin());
    Call.replaceAllUsesWith(Result);
    Result->addIncoming(&Call, Closed);
    Result->addIncoming(Real, Open);
  }
  return *Real;
}

/// Whether a task may stay at \p I for long: in a call, in a fault on user
/// memory, or until an interrupt.
static bool mayLinger(const Instruction &I) {
  static const Regex Waits("call|__ex_table|hlt");
  auto *Call = dyn_cast<CallBase>(&I);
  if (!Call || isa<IntrinsicInst>(Call))
    return false;
  auto *Asm = dyn_cast<InlineAsm>(Call->getCalledOperand());
  return !Asm || Waits.match(Asm->getAsmString());
}

static void absorb(CallBrInst &Outer, CallBrInst &Inner) {
  SmallSetVector<StringRef, 8> Names;
  for (CallBrInst *Gate : {&Outer, &Inner})
    for (StringRef Name : split(openers(*Gate), ' '))
      Names.insert(Name);
  setOpeners(Outer, join(Names, " "));

  Inner.getIndirectDest(0)->removePredecessor(Inner.getParent());
  ReplaceInstWithInst(&Inner, BranchInst::Create(Inner.getDefaultDest()));
}

void pibe::mergeGates(Function &F) {
  // For the end of each block, the closed gate that a task has only just
  // passed, whichever way it came. The head of a loop gets none, because the
  // loop's last block is not in this map yet. Nor does the code after a copy,
  // which the real call reaches too.
  DenseMap<const BasicBlock *, CallBrInst *> JustPassed;
  SmallPtrSet<const BasicBlock *, 16> Dead;

  for (BasicBlock *Block : ReversePostOrderTraversal<Function *>(&F)) {
    SmallPtrSet<CallBrInst *, 4> Ways;
    for (BasicBlock *From : predecessors(Block)) {
      CallBrInst *Gate = gateOf(*From);
      if (!Dead.contains(From))
        Ways.insert(Gate && Gate->getDefaultDest() != Block
                        ? nullptr
                        : JustPassed.lookup(From));
    }
    if (Ways.empty() && !Block->isEntryBlock()) {
      Dead.insert(Block);
      continue;
    }

    CallBrInst *Outer = Ways.size() == 1 && none_of(*Block, mayLinger)
                            ? *Ways.begin()
                            : nullptr;
    CallBrInst *Gate = gateOf(*Block);
    if (Outer && Gate)
      absorb(*Outer, *Gate);
    JustPassed[Block] = Outer ? Outer : Gate;
  }
  EliminateUnreachableBlocks(F);
}

static std::string finalText(const CallBrInst &Gate) {
  // A kprobe cannot sit on a gate, so no function may start with one.
  bool MayBeFirst = Gate.getParent()->isEntryBlock() &&
                    !Gate.getFunction()->hasFnAttribute("fentry-call");
  std::string Text = MayBeFirst ? ".byte 0x66, 0x90\n" : "";

  // The entry in __jump_table shows the jump to objtool and to kprobes.
  Text += formatv("1: .byte 0x0f, 0x1f, 0x44, 0x00, 0x00\n"
                  ".pushsection __jump_table, \"aw\"\n.balign 8\n"
                  ".long 1b - ., {0} - .\n.quad {1} - .\n.popsection\n",
                  "${0:l}", StringRef(GateKeySymbol));
  Text += tableRow(GatesSection, "1b", "${0:l}");
  for (StringRef Name : split(openers(Gate), ' '))
    Text += tableRow(OpenersSection, "1b", asmName(Name));
  return Text;
}

void pibe::writeGates(Module &M, const PartMap &Parts) {
  for (Function &F : M)
    for (BasicBlock &Block : F)
      if (CallBrInst *Gate = gateOf(Block))
        Gate->setCalledOperand(gateAsm(M.getContext(), finalText(*Gate)));

  std::string Rows;
  for (auto [Part, Whole] : Parts)
    Rows += tableRow(PartsSection, asmName(Part->getName()),
                     asmName(Whole->getName()));
  M.appendModuleInlineAsm(Rows);
}
