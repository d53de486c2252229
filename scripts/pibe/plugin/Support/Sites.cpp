// SPDX-License-Identifier: GPL-2.0

#include "Support/Sites.h"
#include "Support/LLVMVersions.h"
#include "Support/Options.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

using namespace llvm;
using namespace pibe;

/// The x86 backend expands copies and fills up to this size in place.
static constexpr uint64_t AlwaysExpandedBytes = 64;

static std::optional<Site> builtinSite(MemIntrinsic &MI) {
  auto *Length = dyn_cast<ConstantInt>(MI.getLength());
  if (Length && Length->getZExtValue() <= AlwaysExpandedBytes)
    return std::nullopt;
  switch (MI.getIntrinsicID()) {
  case Intrinsic::memcpy:
    return Site{&MI, SiteKind::Builtin, "memcpy"};
  case Intrinsic::memmove:
    return Site{&MI, SiteKind::Builtin, "memmove"};
  case Intrinsic::memset:
    return Site{&MI, SiteKind::Builtin, "memset"};
  default:
    return std::nullopt;
  }
}

/// Names the first function that the assembly calls: `call NAME`, or `call $N`
/// with a function as an operand.
static std::optional<Site> asmSite(CallBase &Call, const InlineAsm &Asm) {
  static const Regex CallInsn(
      "(^|[[:space:];:])callq?[[:space:]]+([A-Za-z_][A-Za-z0-9_]*|[$*])");
  StringRef Text = Asm.getAsmString();
  SmallVector<StringRef, 3> Match;
  if (!Text.contains("call") || !CallInsn.match(Text, &Match))
    return std::nullopt;
  if (Match[2] != "$" && Match[2] != "*")
    return Site{&Call, SiteKind::Asm, Match[2].rtrim('_')};
  for (Value *Arg : Call.args())
    if (isa<Function>(Arg))
      return Site{&Call, SiteKind::Asm, Arg->getName()};
  return Site{&Call, SiteKind::Asm, UnknownSymbol};
}

GlobalVariable *pibe::staticCallKey(const CallBase &Call) {
  StringRef Name = Call.getCalledOperand()->getName();
  if (!Name.consume_front("__SCT__"))
    return nullptr;
  return Call.getModule()->getGlobalVariable(("__SCK__" + Name).str());
}

std::optional<Site> pibe::asSite(Instruction &I) {
  auto *Call = dyn_cast<CallBase>(&I);
  if (!Call)
    return std::nullopt;
  if (auto *MI = dyn_cast<MemIntrinsic>(Call))
    return builtinSite(*MI);
  if (isa<IntrinsicInst>(Call))
    return std::nullopt;

  Value *Callee = Call->getCalledOperand();
  if (auto *Asm = dyn_cast<InlineAsm>(Callee))
    return asmSite(*Call, *Asm);
  if (!isa<GlobalValue>(Callee))
    return Site{Call, SiteKind::Indirect, ""};
  if (staticCallKey(*Call))
    return Site{Call, SiteKind::Static, ""};
  return Site{Call, SiteKind::Direct, Callee->getName()};
}

SmallVector<Site> pibe::sitesOf(Function &F) {
  SmallVector<Site> Sites;
  for (Instruction &I : instructions(F))
    if (std::optional<Site> S = asSite(I))
      Sites.push_back(*S);
  return Sites;
}

/// Whether \p I takes no instruction if its value is returned.
static bool isFreeCast(const Instruction &I) {
  AttributeSet Result = I.getFunction()->getAttributes().getRetAttrs();
  return isa<TruncInst, PtrToIntInst, IntToPtrInst>(I) &&
         !Result.hasAttribute(Attribute::ZExt) &&
         !Result.hasAttribute(Attribute::SExt);
}

bool pibe::isSiblingCall(const CallBase &Call) {
  // Each promotion and each inlining puts a block between call and return.
  constexpr unsigned MaxBlocks = 32;
  SmallPtrSet<const Value *, 4> Results = {&Call};
  const Instruction *Next = Call.isTailCall() ? Call.getNextNode() : nullptr;
  for (unsigned Blocks = 0; Next && Blocks < MaxBlocks; ++Blocks) {
    for (; isFreeCast(*Next) && Results.contains(Next->getOperand(0));
         Next = Next->getNextNode())
      Results.insert(Next);
    if (auto *Return = dyn_cast<ReturnInst>(Next))
      return !Return->getReturnValue() ||
             Results.contains(Return->getReturnValue());
    const BasicBlock *From = Next->getParent();
    const BasicBlock *To =
        isa<BranchInst>(Next) ? From->getSingleSuccessor() : nullptr;
    if (!To)
      break;
    for (const PHINode &Phi : To->phis())
      if (Results.contains(Phi.getIncomingValueForBlock(From)))
        Results.insert(&Phi);
    Next = &*To->getFirstNonPHIIt();
  }
  return false;
}

bool pibe::isFixedComparison(const CallBase &Call) {
  return is_contained({"memcmp", "bcmp"}, Call.getCalledOperand()->getName()) &&
         Call.arg_size() == 3 && isa<ConstantInt>(Call.getArgOperand(2));
}

bool pibe::callsItself(const Function &F) {
  return any_of(F.uses(), [&](const Use &U) {
    auto *Call = dyn_cast<CallBase>(U.getUser());
    return Call && Call->isCallee(&U) && Call->getFunction() == &F;
  });
}

static void addSymbols(const GlobalValue &GV, SmallVector<StringRef> &Symbols) {
  Symbols.push_back(GlobalValue::dropLLVMManglingEscape(GV.getName()));
  for (const User *U : GV.users())
    if (auto *Alias = dyn_cast<GlobalAlias>(U))
      addSymbols(*Alias, Symbols);
}

SmallVector<StringRef> pibe::symbolsOf(const Function &F) {
  SmallVector<StringRef> Symbols;
  addSymbols(F, Symbols);
  return Symbols;
}

StringRef pibe::finalName(StringRef Symbol) {
  auto [Name, Suffix] = Symbol.split('.');
  return opts::Traceable && all_of(Suffix, isDigit) ? Name : Symbol;
}

/// The path of \p File from the root of the tree, which is the same wherever
/// the source and the O= directory are.
static std::string relativePath(const DIFile &File) {
  SmallString<128> Path(File.getFilename());
  make_absolute(File.getDirectory(), Path);
  sys::path::remove_dots(Path, /*remove_dot_dot=*/true);

  StringRef Shortest = Path;
  for (const std::string &Root : opts::Roots) {
    StringRef Rest = Path;
    if (Rest.consume_front(Root) && Rest.consume_front("/") &&
        Rest.size() < Shortest.size())
      Shortest = Rest;
  }
  return Shortest.str();
}

StringRef Namer::name(const DISubprogram &SP) {
  StringRef &Name = Names[&SP];
  if (Name.empty())
    Name = Strings.save(relativePath(*SP.getFile()) + ":" + SP.getName());
  return Name;
}

StringRef Namer::name(const Function &F) {
  if (F.isDeclaration() || !F.getSubprogram())
    return F.getName();
  return name(*F.getSubprogram());
}

SmallVector<StringRef> Namer::bareNames(const Function &F) {
  SmallVector<StringRef> All = symbolsOf(F);
  if (StringRef InSource = withoutFile(name(F)); !is_contained(All, InSource))
    All.push_back(InSource);
  return All;
}

StringRef Namer::calleeName(const Site &S) {
  if (S.Kind == SiteKind::Direct)
    if (auto *F = dyn_cast<Function>(
            S.Call->getCalledOperand()->stripPointerCastsAndAliases()))
      return name(*F);
  return S.Symbol;
}

Chain Namer::chain(const CallBase &Call) {
  Chain Frames;
  for (const DILocation *L = Call.getDebugLoc(); L; L = L->getInlinedAt()) {
    const DISubprogram *SP = L->getScope()->getSubprogram();
    // Merged calls have line 0, and included text may come before the function.
    std::string Place =
        utostr(L->getLine() < SP->getLine() ? 0 : L->getLine() - SP->getLine());
    if (unsigned Discriminator = L->getBaseDiscriminator())
      Place += "." + utostr(Discriminator);
    Frames.push_back({name(*SP), Strings.save(Place)});
  }
  if (Frames.empty())
    Frames.push_back({name(*Call.getFunction()), "0"});
  std::reverse(Frames.begin(), Frames.end());
  return Frames;
}
