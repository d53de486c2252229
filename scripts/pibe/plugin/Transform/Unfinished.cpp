// SPDX-License-Identifier: GPL-2.0

#include "Transform/Unfinished.h"
#include "Output/Tables.h"
#include "llvm/ADT/SetVector.h"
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

/// The kernel takes a listed call for a call instruction. The backend may
/// expand these inline, and no task stays long in them or in assembly.
static bool mayBeNoCall(const Site &S) {
  return S.Kind == SiteKind::Asm || S.Kind == SiteKind::Builtin ||
         isFixedComparison(*S.Call);
}

/// Only a function with an entry for ftrace can be patched.
static StringRef patchableName(const Function &F) {
  return F.hasFnAttribute("fentry-call") ? F.getName() : "";
}

void pibe::noteUnfinished(Module &M) {
  for (Function &F : M)
    for (const Site &S : sitesOf(F))
      if (!mayBeNoCall(S))
        setList(*S.Call, isSiblingCall(*S.Call) ? "" : patchableName(F));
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
  SmallSetVector<StringRef, 8> Names;
  for (const Site &S : sitesOf(*Call.getCalledFunction()))
    if (Attribute List = unfinishedAt(*S.Call); List.isValid()) {
      Names.insert(patchableName(*Call.getFunction()));
      for (StringRef Name : split(List.getValueAsString(), ' '))
        Names.insert(Name);
    }
  if (Names.empty())
    return;
  Names.remove("");
  setList(Call, join(Names, " "));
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

    // An empty list needs a row too, or the call would be an unknown one.
    std::string Rows;
    for (StringRef Name : split(Names, ' '))
      Rows += tableRow(CallsSection, "1b", Name.empty() ? "1b" : asmName(Name));

    IRBuilder<> B(S.Call->getNextNode());
    B.SetCurrentDebugLocation(DebugLoc());
    B.CreateCall(InlineAsm::get(FunctionType::get(B.getVoidTy(), false),
                                "1:\n" + Rows, "", /*hasSideEffects=*/true));
  }
}
