// SPDX-License-Identifier: GPL-2.0
//
// LLVM's sample loader skips a function that lacks one attribute, which only
// the compiler can add. Adding it at the start of the link lets the kernel
// "llvm-pgo" share the objects of the kernels that it is compared with.

#include "Support/LLVMVersions.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

using namespace llvm;

namespace {

struct UseSampleProfile : PassInfoMixin<UseSampleProfile> {
  static PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      if (!F.isDeclaration())
        F.addFnAttr("use-sample-profile");
    return PreservedAnalyses::all();
  }
};

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "use-sample-profile", "1",
          [](PassBuilder &PB) {
            PB.registerFullLinkTimeOptimizationEarlyEPCallback(
                [](ModulePassManager &MPM, OptimizationLevel) {
                  MPM.addPass(UseSampleProfile());
                });
          }};
}
