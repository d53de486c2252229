// SPDX-License-Identifier: GPL-2.0

#include "Transform/Unfinished.h"
#include "Output/Tables.h"
#include "Support/Options.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using namespace pibe;

/// An attribute of a call, with spaces between the names. LLVM does not merge
/// two calls in which it differs.
static constexpr StringLiteral Unfinished = "pibe-unfinished";

static void setList(CallBase &Call, const Twine &Names) {
  Call.addFnAttr(Attribute::get(Call.getContext(), Unfinished,
                                StringRef(Names.str()).trim()));
}

void pibe::noteUnfinished(Module &M) {
  for (Function &F : M)
    for (const Site &S : sitesOf(F))
      // A task does not stay long in the others, so the kernel can wait for it.
      if (S.Kind != SiteKind::Asm && S.Kind != SiteKind::Builtin)
        // Only a function with an entry for ftrace can be patched.
        setList(*S.Call,
                F.hasFnAttribute("fentry-call") && !isSiblingCall(*S.Call)
                    ? F.getName()
                    : "");
}

Attribute pibe::unfinishedAt(const CallBase &Call) {
  return Call.getAttributes().getFnAttr(Unfinished);
}

void pibe::inheritUnfinished(ArrayRef<Site> Gained, Attribute Outer) {
  for (const Site &S : Gained)
    if (Attribute Own = unfinishedAt(*S.Call); Own.isValid() && Outer.isValid())
      setList(*S.Call, Outer.getValueAsString() + " " + Own.getValueAsString());
    else
      S.Call->removeFnAttr(Unfinished);
}

void pibe::noteSlowPathCall(CallBase &Call) {
  if (opts::LivePatches)
    setList(Call, "");
}

void pibe::writeUnfinished(Function &F) {
  for (const Site &S : sitesOf(F)) {
    Attribute List = unfinishedAt(*S.Call);
    if (!List.isValid() || isa<UnreachableInst>(S.Call->getNextNode()))
      continue;
    // A label after a tail call would make it an ordinary call. That is wanted
    // only if some function has to be seen on the stack.
    StringRef Names = List.getValueAsString();
    if (Names.empty() && isSiblingCall(*S.Call))
      continue;

    std::string Rows;
    for (StringRef Name : split(Names, ' '))
      if (!Name.empty() && Name != F.getName())
        Rows += tableRow(CallsSection, "1b", asmName(Name));
    // A row also tells the kernel that this call's list is known.
    if (Rows.empty())
      Rows = tableRow(CallsSection, "1b", asmName(F.getName()));

    IRBuilder<> B(S.Call->getNextNode());
    B.SetCurrentDebugLocation(DebugLoc());
    B.CreateCall(InlineAsm::get(FunctionType::get(B.getVoidTy(), false),
                                "1:\n" + Rows, "", /*hasSideEffects=*/true));
  }
}
