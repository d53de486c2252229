// SPDX-License-Identifier: GPL-2.0
//
// Return addresses, tail calls and assembly functions exist only in the machine
// code, so it is objtool that plans the switches. The plugin tells it the
// counts by marks: inline assembly that adds a record to a discarded section,
// and no instruction. scripts/pibe/objtool/mark_format.h describes the records.

#include "Transform/SwitchMarks.h"
#include "Output/Tables.h"
#include "Support/KernelInterface.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace pibe;

static std::string mark(unsigned Kind, StringRef Place, const Function *Target,
                        double Weight) {
  std::string Symbol = Target ? asmName(Target->getName()) : "0";
  return formatv(".pushsection {0}\n"
                 ".quad {1}, {2}\n.long {3}, {4}\n.popsection\n",
                 StringRef(MarksSection), Place, Symbol, Kind,
                 bit_cast<uint32_t>(static_cast<float>(Weight)));
}

static void markCall(const Site &S, double Runs, const OptOuts &Wishes) {
  auto Kind = static_cast<unsigned>(S.Kind);
  std::string Marks;
  if (S.hasFixedCallee())
    Marks = mark(Kind, "0b", nullptr, Runs);
  for (const Target &T : getTargets(*S.Call))
    // The mark names the target only in text, which does not keep the function
    // alive. So skip a target that has no other use.
    if (!T.Callee->use_empty() && !isTransient(*T.Callee) &&
        !Wishes.leaveAlone(*S.Call, T.Callee))
      Marks += mark(Kind, "0b", T.Callee, Runs * T.Share);
  if (Marks.empty())
    return;

  IRBuilder<> B(S.Call);
  // The assembler would give the call's row of the line table to the mark.
  B.SetCurrentDebugLocation(DebugLoc());
  B.CreateCall(InlineAsm::get(FunctionType::get(B.getVoidTy(), false),
                              "0:\n" + Marks, "", /*hasSideEffects=*/true));
}

/// Each scalar in a result takes a register, however deeply it is nested.
static uint64_t resultRegisters(Type &Result) {
  if (Result.isArrayTy())
    return Result.getArrayNumElements() *
           resultRegisters(*Result.getArrayElementType());
  if (!Result.isStructTy())
    return Result.isIntegerTy() ? divideCeil(Result.getIntegerBitWidth(), 64)
                                : 1;
  uint64_t Registers = 0;
  for (Type *Field : Result.subtypes())
    Registers += resultRegisters(*Field);
  return Registers;
}

/// Whether the callers of \p F may rely on registers that an ordinary C
/// function overwrites. A return switch in it must then preserve and guard them
/// all.
static bool savesMoreRegisters(const Function &F) {
  return !is_contained({CallingConv::C, CallingConv::Fast},
                       F.getCallingConv()) ||
         F.hasFnAttribute("no_caller_saved_registers") ||
         resultRegisters(*F.getReturnType()) > 2;
}

void pibe::markSwitches(Editor &E, double StubShare) {
  std::string Marks = mark(StubBudget, "0", nullptr, StubShare);
  for (Function &F : E.M) {
    if (F.isDeclarationForLinker() || isTransient(F) ||
        F.hasFnAttribute(Attribute::Naked))
      continue;
    Marks += mark(savesMoreRegisters(F) ? RegisterSavingFunction : CFunction,
                  "0", &F, E.entries(F));
    // Assembly may call it too, and those calls have no marks to leave out.
    if (E.Wishes.LeftAlone.contains(&F))
      Marks += mark(LeftAlone, "0", &F, 0);
    for (const Site &S : sitesOf(F))
      if (double Runs = E.cautiousRuns(*S.Call);
          Runs > 0 && !S.Call->doesNotReturn() && !E.Wishes.leaveAlone(*S.Call))
        markCall(S, Runs, E.Wishes);
  }
  E.M.appendModuleInlineAsm(Marks);
}
