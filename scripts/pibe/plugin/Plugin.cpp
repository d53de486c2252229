// SPDX-License-Identifier: GPL-2.0
//
// The entry point of the plugin. It registers one pass, which either
// instruments a link (vmlinux or a module) or optimises it. The pass runs at
// the end of the full-LTO pipeline. The calls that remain there are those of
// the binary, in the profiling kernel and in the optimised one alike. For a
// traceable kernel that pipeline is empty, and they are those of a build
// without LTO.
//
// The folders are layers. Each includes only from those before it in this list:
// Support/ (options, call sites, sizes), Rules/ (what may be done), Profile/
// (how often each call runs), Output/ (what was done), Transform/ (the changes
// to the IR) and Policy/ (which changes to make).

#include "Optimize.h"
#include "Output/SymbolOrder.h"
#include "Support/LLVMVersions.h"
#include "Support/Options.h"
#include "Transform/Instrument.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

using namespace llvm;
using namespace pibe;

namespace {

struct PibePass : PassInfoMixin<PibePass> {
  Cleanup Passes;

  explicit PibePass(PassBuilder &PB) : Passes(PB) {}

  PreservedAnalyses run(Module &M, ModuleAnalysisManager &MAM) {
    if (opts::Instrument)
      instrument(M);
    else if (Error E = optimize(M, MAM, Passes))
      M.getContext().emitError("pibe: " + toString(std::move(E)));
    if (opts::LivePatches && !opts::Vmlinux)
      pinSymbolOrder(M);
    return PreservedAnalyses::none();
  }

  static bool isRequired() { return true; }
};

} // namespace

static void registerPasses(PassBuilder &PB) {
  PB.registerFullLinkTimeOptimizationLastEPCallback(
      [&PB](ModulePassManager &MPM, OptimizationLevel) {
        parseFlagsFrom("PIBE_FLAGS", PassName);
        MPM.addPass(PibePass(PB));
      });
  PB.registerPipelineParsingCallback(
      [&PB](StringRef Name, ModulePassManager &MPM,
            ArrayRef<PassBuilder::PipelineElement>) {
        if (Name != PassName)
          return false;
        MPM.addPass(PibePass(PB));
        return true;
      });
}

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, PassName, "1", registerPasses};
}
