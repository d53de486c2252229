// SPDX-License-Identifier: GPL-2.0
//
// Puts a counter before every call. kernel/pibe/counters/unit.h describes the
// result.

#include "Transform/Instrument.h"
#include "Rules/KernelRules.h"
#include "Support/KernelInterface.h"
#include "Support/Sites.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using namespace pibe;

namespace {

class Instrumenter {
public:
  explicit Instrumenter(Module &M) : M(M), B(M.getContext()) {}
  void run();

private:
  unsigned intern(StringRef Text);
  Constant *describe(const Site &S);
  SmallVector<Constant *> describeTargets();
  GlobalVariable *define(StringRef Name, Constant *Value, bool IsConstant);
  GlobalVariable *defineTable(StringRef Name, ArrayRef<Constant *> Rows);
  void countFixed(GlobalVariable *Chunks, unsigned Index);
  void countTarget(const Site &S, GlobalVariable *Table, unsigned Index);

  Module &M;
  IRBuilder<> B;
  Namer Names;
  std::string Strings;
  StringMap<unsigned> StringOffsets;
};

} // namespace

unsigned Instrumenter::intern(StringRef Text) {
  auto [It, IsNew] = StringOffsets.try_emplace(Text, Strings.size());
  if (IsNew)
    Strings.append(Text).push_back('\0');
  return It->second;
}

Constant *Instrumenter::describe(const Site &S) {
  Chain Frames = Names.chain(*S.Call);
  std::string Place = Frames.front().Place.str();
  for (const Frame &F : drop_begin(Frames))
    Place += (">" + F.Function + ":" + F.Place).str();
  return ConstantStruct::getAnon({B.getInt32(intern(Frames.front().Function)),
                                  B.getInt32(intern(Names.calleeName(S))),
                                  B.getInt32(intern(Place)),
                                  B.getInt32(static_cast<unsigned>(S.Kind))});
}

/// Only functions whose address is already taken, so that IBT can seal as many.
SmallVector<Constant *> Instrumenter::describeTargets() {
  SmallVector<Constant *> Rows;
  for (Function &F : M)
    if (!F.isDeclarationForLinker() && F.hasAddressTaken() && !isTransient(F))
      Rows.push_back(
          ConstantStruct::getAnon({&F, B.getInt64(intern(Names.name(F)))}));
  return Rows;
}

GlobalVariable *Instrumenter::define(StringRef Name, Constant *Value,
                                     bool IsConstant) {
  auto *GV = new GlobalVariable(M, Value->getType(), IsConstant,
                                GlobalValue::PrivateLinkage, Value, Name);
  GV->setAlignment(Align(8));
  return GV;
}

GlobalVariable *Instrumenter::defineTable(StringRef Name,
                                          ArrayRef<Constant *> Rows) {
  Type *Row = Rows.empty() ? B.getInt8Ty() : Rows.front()->getType();
  return define(Name,
                ConstantArray::get(ArrayType::get(Row, Rows.size()), Rows),
                /*IsConstant=*/true);
}

/// One instruction finds this CPU's counter and adds to it, so neither an
/// interrupt nor a migration can lose a count. It calls nothing, so it may run
/// in an NMI or while user memory is open.
void Instrumenter::countFixed(GlobalVariable *Chunks, unsigned Index) {
  auto *Count = InlineAsm::get(
      FunctionType::get(B.getPtrTy(), {B.getPtrTy(), B.getInt32Ty()}, false),
      "movq $1, $0; testq $0, $0; jz 1f; incq %gs:${2:c}($0); 1:",
      "=r,*m,i,~{flags}", /*hasSideEffects=*/true);
  CallInst *Call = B.CreateCall(
      Count, {B.CreateConstGEP1_32(B.getPtrTy(), Chunks, Index / ChunkCounters),
              B.getInt32(Index % ChunkCounters * sizeof(uint64_t))});
  Call->addParamAttr(
      0, Attribute::get(M.getContext(), Attribute::ElementType, B.getPtrTy()));
}

void Instrumenter::countTarget(const Site &S, GlobalVariable *Table,
                               unsigned Index) {
  Value *Target = S.Call->getCalledOperand();
  if (S.Kind == SiteKind::Static)
    Target = B.CreateLoad(B.getPtrTy(), staticCallKey(*S.Call),
                          /*isVolatile=*/true);
  B.CreateCall(
      M.getOrInsertFunction(CountTargetSymbol, B.getVoidTy(), B.getPtrTy(),
                            B.getPtrTy()),
      {B.CreateConstGEP2_32(Table->getValueType(), Table, 0, Index), Target});
}

void Instrumenter::run() {
  SmallVector<Site> Sites;
  for (Function &F : M)
    copy_if(sitesOf(F), std::back_inserter(Sites), isCounted);
  unsigned NumFixed =
      std::stable_partition(Sites.begin(), Sites.end(),
                            [](const Site &S) { return S.hasFixedCallee(); }) -
      Sites.begin();

  SmallVector<Constant *> Rows, Targets = describeTargets();
  for (const Site &S : Sites)
    Rows.push_back(describe(S));
  GlobalVariable *Table = defineTable("pibe.sites", Rows);
  GlobalVariable *Chunks =
      define("pibe.chunks",
             Constant::getNullValue(ArrayType::get(
                 B.getPtrTy(), divideCeil(NumFixed, ChunkCounters))),
             /*IsConstant=*/false);
  // Counted calls run before the kernel clears .bss.
  Chunks->setSection(".data..read_mostly");

  for (auto [Index, S] : enumerate(Sites)) {
    B.SetInsertPoint(S.Call);
    if (S.hasFixedCallee())
      countFixed(Chunks, Index);
    else
      countTarget(S, Table, Index);
  }

  Constant *Text = ConstantDataArray::getString(M.getContext(), Strings);
  GlobalVariable *Unit =
      define(UnitSymbol,
             ConstantStruct::getAnon(
                 {Chunks, Table, defineTable("pibe.functions", Targets),
                  define("pibe.strings", Text, /*IsConstant=*/true),
                  B.getInt32(NumFixed), B.getInt32(Sites.size()),
                  B.getInt32(Targets.size())}),
             /*IsConstant=*/true);
  Unit->setLinkage(GlobalValue::ExternalLinkage);
  Unit->setVisibility(GlobalValue::HiddenVisibility);
}

void pibe::instrument(Module &M) { Instrumenter(M).run(); }
