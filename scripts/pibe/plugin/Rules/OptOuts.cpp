// SPDX-License-Identifier: GPL-2.0

#include "Rules/OptOuts.h"
#include "Support/Sites.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/GlobPattern.h"

using namespace llvm;
using namespace pibe;

static cl::list<std::string> KeepWhole(
    "pibe-keep-whole",
    cl::desc("Never inline or split what matches: NAME, FILE or FILE:NAME"));
static cl::list<std::string>
    NoOptimize("pibe-no-optimize",
               cl::desc("Leave alone what matches: NAME, FILE or FILE:NAME"));

/// The most globs that the braces of one may expand to.
static constexpr size_t MaxAlternatives = 1024;

static SmallVector<std::string> spellings(const Function &F, Namer &Names) {
  StringRef File = Namer::fileOf(Names.name(F));
  SmallVector<std::string> All = {File.rtrim(':').str()};
  for (StringRef Name : Names.bareNames(F))
    All.append({Name.str(), (File + Name).str()});
  return All;
}

static Error findMatches(const Module &M, ArrayRef<std::string> Globs,
                         StringRef Option, FunctionSet &Found) {
  SmallVector<GlobPattern, 0> Patterns;
  for (const std::string &Glob : Globs) {
    Expected<GlobPattern> Pattern = GlobPattern::create(Glob, MaxAlternatives);
    if (!Pattern)
      return createStringError("'" + Glob +
                               "': " + toString(Pattern.takeError()) +
                               "; correct it in " + Option);
    Patterns.push_back(std::move(*Pattern));
  }

  Namer Names;
  for (const Function &F : M)
    if (!Patterns.empty() && !F.isDeclaration())
      for (const std::string &Spelling : spellings(F, Names))
        if (any_of(Patterns, [&](auto &P) { return P.match(Spelling); }))
          Found.insert(&F);
  return Error::success();
}

Expected<OptOuts> pibe::findOptOuts(const Module &M) {
  OptOuts Found;
  if (Error E =
          findMatches(M, KeepWhole, "CONFIG_PIBE_KEEP_WHOLE", Found.KeptWhole))
    return E;
  if (Error E = findMatches(M, NoOptimize, "CONFIG_PIBE_NO_OPTIMIZE",
                            Found.LeftAlone))
    return E;
  return Found;
}

bool OptOuts::leaveAlone(const CallBase &Call, const Function *Callee) const {
  if (!Callee)
    Callee = dyn_cast<Function>(
        Call.getCalledOperand()->stripPointerCastsAndAliases());
  return LeftAlone.contains(Call.getFunction()) || LeftAlone.contains(Callee);
}
