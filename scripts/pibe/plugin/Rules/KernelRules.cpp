// SPDX-License-Identifier: GPL-2.0

#include "Rules/KernelRules.h"
#include "Support/Options.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Regex.h"

using namespace llvm;
using namespace pibe;

static constexpr StringLiteral Noinstr = ".noinstr.text";
static constexpr StringLiteral Sched = ".sched.text";
static constexpr StringLiteral Locks = ".spinlock.text";

/// Limits in bytes on a frame's locals: their total after inlining, and how
/// much inlining may add. A kernel stack is only 16 KiB, and a frame keeps its
/// full size even on the paths that never run the inlined code.
static constexpr uint64_t MaxMergedLocals = 768, MaxGainedLocals = 256;
/// Room under CONFIG_FRAME_WARN for spills and saved registers.
static constexpr uint64_t SpillRoom = 384;
/// The largest function that may be inlined into noinstr text, where nothing
/// can probe the copy.
static constexpr unsigned MaxNoinstrHelperBytes = 512;

static constexpr Refusal OptedOut = {"NoOptimize",
                                     "one of the two is not to be optimised"};

bool pibe::isTransient(const Function &F) {
  return F.getSection().starts_with(".init.") ||
         F.getSection().starts_with(".exit.");
}

static bool isNoinstr(const Function &F) {
  return F.getSection() == Noinstr || F.getSection() == ".cpuidle.text";
}

/// Whether \p F may run before the per-CPU base is set up, or at another
/// address than it was linked for. A counter there would crash.
static bool lacksPerCpuData(const Function &F) {
  const DISubprogram *SP = F.getSubprogram();
  return F.getSection() == ".head.text" || F.getSection() == ".entry.text" ||
         (SP && SP->getFilename().ends_with("/machine_kexec_64.c"));
}

bool pibe::isCounted(const Site &S) {
  const Function &Caller = *S.Call->getFunction();
  if (lacksPerCpuData(Caller) || Caller.hasFnAttribute(Attribute::Naked) ||
      (opts::Vmlinux && isTransient(Caller)))
    return false;
  if (!isNoinstr(Caller))
    return true;

  // objtool lets noinstr code make these calls only between
  // instrumentation_begin() and _end(), where a counter is safe too.
  const Function *Callee = S.callee();
  return S.Kind == SiteKind::Indirect ||
         (Callee && !Callee->isDeclaration() && !isNoinstr(*Callee) &&
          !lacksPerCpuData(*Callee));
}

KernelRules::KernelRules(Module &M, FunctionAnalysisManager &FAM,
                         const OptOuts &Wishes)
    : FAM(FAM), Wishes(Wishes) {
  // Each entry of these tables starts with the function's address.
  for (const GlobalVariable &Entry : M.globals()) {
    auto *Table = StringSwitch<DenseSet<const Value *> *>(Entry.getSection())
                      .Case("_kprobe_blacklist", &NoKprobe)
                      .Case(".discard.func_stack_frame_non_standard", &OddFrame)
                      .Default(nullptr);
    if (!Table || !Entry.hasInitializer())
      continue;
    const Value *Address = Entry.getInitializer();
    while (isa<ConstantStruct, ConstantExpr>(Address))
      Address = cast<User>(Address)->getOperand(0);
    Table->insert(Address->stripPointerCastsAndAliases());
  }
}

bool KernelRules::needsGate(const Function &F) const {
  return opts::Traceable && (F.hasFnAttribute("fentry-call") ||
                             !(NoKprobe.contains(&F) || isNoinstr(F)));
}

/// makeCalleesOpaque() may have taken the attribute away.
static bool neverReturns(const Function &F) {
  return F.doesNotReturn() ||
         (!F.isDeclaration() && !F.hasFnAttribute(Attribute::Naked) &&
          none_of(F, [](const BasicBlock &Block) {
            return isa<ReturnInst>(Block.getTerminator());
          }));
}

static bool passesKcfiCheck(const CallBase &Call, const Function &Target) {
  auto Check = Call.getOperandBundle(LLVMContext::OB_kcfi);
  MDNode *Type = Target.getMetadata(LLVMContext::MD_kcfi_type);
  return !Check || (Type && mdconst::extract<ConstantInt>(
                                Type->getOperand(0)) == Check->Inputs.front());
}

/// Whether \p Call only passes more integer arguments than \p Target takes. A
/// table of system calls is called that way, with the most arguments that any
/// entry needs. The calling convention allows it, but kCFI does not.
static bool ignoresLastArguments(const CallBase &Call, const Function &Target) {
  FunctionType *Passed = Call.getFunctionType(),
               *Taken = Target.getFunctionType();
  return opts::Policy == Policy::Guarded && !Call.hasOperandBundles() &&
         !Passed->isVarArg() && !Taken->isVarArg() &&
         Passed->getReturnType() == Taken->getReturnType() &&
         all_of(Passed->params(), [](Type *T) { return T->isIntegerTy(64); }) &&
         Passed->params().take_front(Taken->getNumParams()) == Taken->params();
}

std::optional<Refusal> KernelRules::refusePromotion(const CallBase &Call,
                                                    Function &Target) const {
  if (Wishes.leaveAlone(Call, &Target))
    return OptedOut;
  if (isTransient(Target))
    return Refusal{"InitTarget", "it is init or exit text"};
  if (Target.hasExternalWeakLinkage())
    return Refusal{"WeakTarget", "it may not exist"};
  if (neverReturns(Target))
    return Refusal{"NoReturn", "objtool may not know that it never returns"};
  if ((Call.getFunctionType() != Target.getFunctionType() &&
       !ignoresLastArguments(Call, Target)) ||
      Call.getCallingConv() != Target.getCallingConv())
    return Refusal{"WrongType", "it is not of the call's type"};
  if (!passesKcfiCheck(Call, Target))
    return Refusal{"WrongCfiType", "the kCFI check would trap on it"};
  if (!isa<CallInst>(Call) || Call.isMustTailCall())
    return Refusal{"MustTail", "the call cannot be split"};
  for (unsigned Arg = 0; Arg < Call.arg_size(); ++Arg)
    if (Call.isPassPointeeByValueArgument(Arg))
      return Refusal{"ByValue", "a structure passed by value has no guard"};
  return std::nullopt;
}

/// A second copy of such assembly would define the label again.
static bool hasNamedLabel(const CallBase &Call) {
  static const Regex Label("(^|[\n;:])[[:space:]]*[A-Za-z_.][A-Za-z0-9_.]*:");
  auto *Asm = dyn_cast<InlineAsm>(Call.getCalledOperand());
  return Asm && Label.match(Asm->getAsmString());
}

bool pibe::isOwnReturnAddress(const Instruction &I) {
  auto *Call = dyn_cast<IntrinsicInst>(&I);
  return Call && Call->getIntrinsicID() == Intrinsic::returnaddress &&
         cast<ConstantInt>(Call->getArgOperand(0))->isZero();
}

static std::optional<Refusal> refuseInstruction(const Instruction &I) {
  if (auto *Alloca = dyn_cast<AllocaInst>(&I);
      Alloca && !Alloca->isStaticAlloca())
    return Refusal{"DynamicFrame", "its frame has no fixed size"};
  auto *Call = dyn_cast<CallBase>(&I);
  if (!Call)
    return std::nullopt;
  if (is_contained({Intrinsic::returnaddress, Intrinsic::frameaddress,
                    Intrinsic::addressofreturnaddress},
                   Call->getIntrinsicID()))
    return Refusal{"ReturnAddress", "it reads its return or frame address"};
  if (Call->getIntrinsicID() == Intrinsic::vastart || Call->isMustTailCall() ||
      Call->hasFnAttr(Attribute::ReturnsTwice))
    return Refusal{"NotViable", "it uses va_start, musttail or setjmp"};
  if (Call->cannotDuplicate())
    return Refusal{"NotViable", "it makes a call that may not be copied"};
  if (hasNamedLabel(*Call))
    return Refusal{"NamedLabel", "its assembly defines a named label"};
  return std::nullopt;
}

/// objtool has a list of the functions that may be called between STAC and
/// CLAC. If one were inlined or split, its callees or its slow path would be
/// called there instead, and they are not on that list.
static bool isUaccessSafe(const Function &F) {
  static const Regex Names(
      "^(__(asan|msan|tsan|kcsan|ubsan|kasan_check|sanitizer_cov)_|"
      "(kcsan|kmsan|ubsan|copy_mc)_|(kasan_report|kasan_check_range|"
      "write_comp_data|check_kcov_mode|stackleak_track_stack|"
      "ftrace_likely_update)$)");
  return Names.match(F.getName());
}

/// stack_trace_save() skips its own frame, and as many more as it is told to.
static bool skipsStackFrames(Function &F) {
  constexpr StringLiteral Saver = "stack_trace_save";
  return F.getName() == Saver || any_of(sitesOf(F), [&](const Site &S) {
           if (S.Symbol != Saver || S.Call->arg_empty())
             return false;
           auto *Skip = dyn_cast<ConstantInt>(*std::prev(S.Call->arg_end()));
           return !Skip || !Skip->isZero();
         });
}

std::optional<Refusal> KernelRules::refuseCallee(Function &Callee) const {
  if (Callee.isDeclarationForLinker())
    return Refusal{"NoBody", "it is assembly, or outside this link"};
  if (Wishes.KeptWhole.contains(&Callee))
    return Refusal{"KeepWhole", "it is to be kept whole"};
  if (Callee.isInterposable())
    return Refusal{"Weak", "it is weak"};
  if (Callee.hasFnAttribute(Attribute::Naked) ||
      Callee.hasFnAttribute(Attribute::ReturnsTwice) || Callee.hasOptNone())
    return Refusal{"OwnFrame", "it is naked, unoptimised or returns twice"};
  if (OddFrame.contains(&Callee))
    return Refusal{"OwnFrame", "objtool cannot follow its frame"};
  if (isUaccessSafe(Callee))
    return Refusal{"UaccessSafe", "it may run while user memory is open"};
  if (skipsStackFrames(Callee))
    return Refusal{"StackTrace", "it counts on having a frame to skip"};
  for (const Instruction &I : instructions(Callee))
    if (std::optional<Refusal> R = refuseInstruction(I);
        R && !(opts::Policy == Policy::Guarded && isOwnReturnAddress(I)))
      return R;
  if (any_of(Callee, [](const BasicBlock &B) { return B.hasAddressTaken(); }))
    return Refusal{"NotViable", "it takes the address of a label"};
  return std::nullopt;
}

/// Whether code may leave a section, or enter it, as if it were plain text.
///
/// wchan names the first frame outside scheduler text. Inlining a __sched
/// function leaves that the same frame, as any other inlining does. Lock text
/// matters only to the debugging options that -pibe-inline-locks rules out.
static bool isPlainText(StringRef Section) {
  if (Section.empty())
    return true;
  return opts::Policy == Policy::Guarded &&
         (Section == Sched || (Section == Locks && opts::InlineLocks));
}

static std::optional<Refusal> refuseSections(const Function &Caller,
                                             const Function &Callee,
                                             unsigned CalleeBytes) {
  StringRef From = Callee.getSection(), To = Caller.getSection();
  if (isTransient(Caller) || isTransient(Callee))
    return Refusal{"InitText", "one of the two is init or exit text"};
  if (From == To)
    return std::nullopt;
  if (!isPlainText(From))
    return Refusal{"CalleeSection", "it must stay in its section"};
  if (To == Noinstr && opts::Policy == Policy::Guarded &&
      CalleeBytes <= MaxNoinstrHelperBytes)
    return std::nullopt;
  if (!isPlainText(To) && To != Sched && To != ".softirqentry.text")
    return Refusal{"CallerSection", "it must stay out of the caller's section"};
  return std::nullopt;
}

/// noinstr and lock functions are noinline only so that they stay in their
/// sections. Elsewhere the reason is unknown, and noinline holds.
static bool isNoinline(const CallBase &Call, const Function &Callee) {
  if (Call.getAttributes().hasFnAttr(Attribute::NoInline))
    return true;
  bool ForSection = opts::Policy == Policy::Guarded &&
                    is_contained({Noinstr, Locks}, Callee.getSection());
  return Callee.hasFnAttribute(Attribute::NoInline) && !ForSection;
}

/// The size of the locals that inlining \p F would bring along. That includes
/// any structure passed by value, since each copy gets its own.
static uint64_t localBytes(const Function &F) {
  uint64_t Bytes = 0;
  for (const Argument &Arg : F.args())
    Bytes += alignTo(Arg.getPassPointeeByValueCopySize(F.getDataLayout()), 8);
  for (const Instruction &I : F.getEntryBlock())
    if (auto *Alloca = dyn_cast<AllocaInst>(&I))
      if (auto Size = Alloca->getAllocationSize(F.getDataLayout()))
        Bytes += alignTo(Size->getFixedValue(), 8);
  return Bytes;
}

std::optional<Refusal> KernelRules::refuseSettings(Function &Caller,
                                                   Function &Callee) const {
  if (NoKprobe.contains(&Callee) && !NoKprobe.contains(&Caller))
    return Refusal{"NoKprobe", "the copy could be probed"};
  // Code that changes the canary is built without one, and must stay so.
  if (Callee.hasStackProtectorFnAttr() != Caller.hasStackProtectorFnAttr() &&
      localBytes(Callee))
    return Refusal{"StackProtector", "its locals would lose or gain a canary"};
  if (!FAM.getResult<TargetIRAnalysis>(Caller).areInlineCompatible(&Caller,
                                                                   &Callee))
    return Refusal{"TargetFeatures", "it uses other processor features"};

  // LLVM does not inline across a difference in noprofile. noinstr implies that
  // attribute, but it matters only to Clang's own counters, so give it to the
  // callee for the duration of the check.
  bool Lend = opts::Policy == Policy::Guarded &&
              Caller.hasFnAttribute(Attribute::NoProfile) &&
              !Callee.hasFnAttribute(Attribute::NoProfile);
  if (Lend)
    Callee.addFnAttr(Attribute::NoProfile);
  bool Compatible = AttributeFuncs::areInlineCompatible(Caller, Callee);
  if (Lend)
    Callee.removeFnAttr(Attribute::NoProfile);
  if (!Compatible || Caller.hasOptNone())
    return Refusal{"Attributes", "the two are built with different settings"};
  return std::nullopt;
}

/// Limits the sum of all the locals, because the backend is not bound to let
/// those of two callees share stack slots.
std::optional<Refusal> KernelRules::refuseFrames(const Function &Caller,
                                                 const Function &Callee) const {
  uint64_t Added = localBytes(Callee), Sum = localBytes(Caller) + Added;
  if (Added && callsItself(Caller))
    return Refusal{"FrameSize", "the caller is recursive, and would grow"};
  if ((Added && Sum > MaxMergedLocals) ||
      GainedLocals.lookup(&Caller) + Added > MaxGainedLocals ||
      (opts::FrameLimit && Sum + SpillRoom > opts::FrameLimit))
    return Refusal{"FrameSize", "the joint frame would be too large"};
  return std::nullopt;
}

void KernelRules::noteInlining(const CallBase &Call) {
  GainedLocals[Call.getFunction()] += localBytes(*Call.getCalledFunction());
}

void KernelRules::forget(const Function &F) {
  Callees.erase(&F);
  GainedLocals.erase(&F);
}

static bool isRecursive(const CallBase &Call, const Function &Callee) {
  for (const DILocation *L = Call.getDebugLoc(); L; L = L->getInlinedAt())
    if (L->getScope()->getSubprogram() == Callee.getSubprogram())
      return true;
  return Call.getFunction() == &Callee;
}

std::optional<Refusal> KernelRules::refuseInlining(CallBase &Call,
                                                   unsigned CalleeBytes) {
  Function &Caller = *Call.getFunction(), &Callee = *Call.getCalledFunction();
  if (Wishes.leaveAlone(Call))
    return OptedOut;
  auto [Known, IsNew] = Callees.try_emplace(&Callee);
  if (IsNew)
    Known->second = refuseCallee(Callee);
  if (Known->second)
    return Known->second;

  if (isRecursive(Call, Callee))
    return Refusal{"Recursive", "it is recursive"};
  if (isFixedComparison(Call))
    return Refusal{"Expanded", "the backend may compare the bytes in place"};
  if (Call.isMustTailCall() && needsGate(Callee))
    return Refusal{"MustTail", "the call cannot be split"};
  if (std::optional<Refusal> R = refuseSections(Caller, Callee, CalleeBytes))
    return R;
  if (isNoinline(Call, Callee))
    return Refusal{"Noinline", "it is noinline"};
  if (std::optional<Refusal> R = refuseSettings(Caller, Callee))
    return R;
  return refuseFrames(Caller, Callee);
}

bool KernelRules::maySplitCallee(CallBase &Call, unsigned FastPathBytes) {
  return !NoKprobe.contains(Call.getCalledFunction()) &&
         !refuseInlining(Call, FastPathBytes);
}

/// Whether \p Block has a STAC that no CLAC follows. User memory is open
/// between the two, and no call, not even to a slow path, may run there.
static bool leavesUserMemoryOpen(const BasicBlock &Block) {
  static const Regex Stac("stac|0x0f, ?0x01, ?0xcb"),
      Clac("clac|0x0f, ?0x01, ?0xca");
  bool Open = false;
  for (const Instruction &I : Block)
    if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->isInlineAsm()) {
      StringRef Text =
          cast<InlineAsm>(Call->getCalledOperand())->getAsmString();
      Open = Stac.match(Text) || (Open && !Clac.match(Text));
    }
  return Open;
}

bool pibe::maySplit(const Function &F) {
  return !F.isDeclaration() && !F.isVarArg() && isPlainText(F.getSection()) &&
         none_of(F, leavesUserMemoryOpen);
}

/// Any intrinsic but these is taken to depend on the frame that it runs in.
static bool worksInAnyFrame(const IntrinsicInst &Call) {
  return Call.hasFnAttr(Attribute::Speculatable) || isa<MemIntrinsic>(Call) ||
         Call.isAssumeLikeIntrinsic() ||
         is_contained(
             {Intrinsic::prefetch, Intrinsic::trap, Intrinsic::ubsantrap},
             Call.getIntrinsicID());
}

/// Whether \p I would go wrong in another function's frame. That includes
/// ASM_CALL_CONSTRAINT, which reads %rsp, passes it through the assembly and
/// writes it back. LLVM may move those three steps apart, so a slow path could
/// write its parent's stack pointer.
static bool needsThisFrame(const Instruction &I) {
  if (auto *Intrinsic = dyn_cast<IntrinsicInst>(&I))
    return !worksInAnyFrame(*Intrinsic);
  auto *Call = dyn_cast<CallBase>(&I);
  auto *Asm = Call ? dyn_cast<InlineAsm>(Call->getCalledOperand()) : nullptr;
  return Asm && StringRef(Asm->getConstraintString()).contains("sp}");
}

bool pibe::mayMove(const BasicBlock &Block) {
  return !isa<ReturnInst, CallBrInst>(Block.getTerminator()) &&
         none_of(Block, [](const Instruction &I) {
           return refuseInstruction(I) || needsThisFrame(I);
         });
}
