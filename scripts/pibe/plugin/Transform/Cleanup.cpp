// SPDX-License-Identifier: GPL-2.0

#include "Transform/Cleanup.h"
#include "Support/Options.h"
#include "Support/Sites.h"
#include "Transform/Promotion.h"
#include "llvm/Analysis/GlobalsModRef.h"
#include "llvm/IR/AttributeMask.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Scalar/TailRecursionElimination.h"

using namespace llvm;
using namespace pibe;

/// LLVM's usual simplifications, without the passes that make code larger.
static constexpr StringLiteral Pipeline =
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "jump-threading,correlated-propagation,sccp,gvn,dse,adce,"
    "instcombine<no-verify-fixpoint>,simplifycfg";

/// The attributes that promise something about a value, such as nonnull, as
/// opposed to those that say how it is passed.
static AttributeMask promises(AttributeSet Attributes) {
  static constexpr Attribute::AttrKind Convention[] = {
      Attribute::ZExt,          Attribute::SExt,      Attribute::InReg,
      Attribute::ByVal,         Attribute::StructRet, Attribute::Alignment,
      Attribute::StackAlignment};
  AttributeMask Promises;
  for (Attribute A : Attributes)
    if (!A.isStringAttribute() && !is_contained(Convention, A.getKindAsEnum()))
      Promises.addAttribute(A);
  return Promises;
}

/// Keep LLVM from folding a call of a __pure function or of strlen(), as it
/// could once inlining has brought an equal call or a constant within its
/// sight.
static void keepCallsTo(Function &F) {
  for (User *U : F.users()) {
    auto *Call = dyn_cast<CallBase>(U);
    if (!Call || Call->getCalledFunction() != &F)
      continue;
    Call->removeFnAttr(Attribute::Memory);
    // A build without LTO expands these too.
    if (!isFixedComparison(*Call))
      Call->addFnAttr(Attribute::NoBuiltin);
  }
}

void pibe::makeCalleesOpaque(Module &M, ModuleAnalysisManager &MAM) {
  for (Function &F : M) {
    // In a module, a declaration may be of a function in vmlinux.
    if (F.isIntrinsic() || (F.isDeclaration() && !opts::Traceable))
      continue;
    F.removeFnAttr(Attribute::Memory);
    if (opts::Traceable)
      keepCallsTo(F);
    if (F.isDeclaration())
      continue;
    // An indirect call assumed nothing about its callee's arguments or result,
    // and must not start to once it is promoted. Nor did a call from another
    // file, which a live patch may send elsewhere.
    bool Replaceable = opts::Traceable && !F.hasLocalLinkage();
    if (Replaceable)
      F.removeFnAttr(Attribute::NoReturn);
    else if (!F.hasAddressTaken())
      continue;
    AttributeList All = F.getAttributes();
    F.removeRetAttrs(promises(All.getRetAttrs()));
    for (unsigned Arg = 0; Arg < F.arg_size(); ++Arg)
      F.removeParamAttrs(Arg, promises(All.getParamAttrs(Arg)));
  }

  // GlobalsAA survives any change unless it is abandoned by name. It also
  // believes that no argument points into a private global, which is not true
  // of a slow path's arguments.
  PreservedAnalyses Kept = PreservedAnalyses::none();
  Kept.abandon<GlobalsAA>();
  Kept.preserve<FunctionAnalysisManagerModuleProxy>();
  MAM.invalidate(M, Kept);
}

Cleanup::Cleanup(PassBuilder &PB) {
  cantFail(PB.parsePassPipeline(Passes, Pipeline));
}

void Cleanup::run(Function &F, FunctionAnalysisManager &FAM) {
  // LLVM 19 lets such a function jump to one that overwrites what it has saved.
  if (F.hasFnAttribute("no_caller_saved_registers"))
    F.addFnAttr("disable-tail-calls", "true");

  foldSettledGuesses(F);
  Passes.run(F, FAM);
  if (foldSettledGuesses(F)) {
    FAM.invalidate(F, PreservedAnalyses::none());
    Passes.run(F, FAM);
  }
  // This would also turn recursion into a loop that skips the entry point.
  if (!callsItself(F))
    TailCallElimPass().run(F, FAM);
  FAM.clear(F, F.getName());
}
