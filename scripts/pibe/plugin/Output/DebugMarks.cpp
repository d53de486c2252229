// SPDX-License-Identifier: GPL-2.0

#include "Output/DebugMarks.h"
#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Transforms/Utils/ValueMapper.h"

using namespace llvm;
using namespace pibe;

/// The line table has no discriminator for line 0. A function's first line is
/// the same place.
static const DILocation *withLine(const DILocation *L, DISubprogram &Caller) {
  if (!L)
    return DILocation::get(Caller.getContext(), Caller.getLine(), 0, &Caller);
  if (L->getLine())
    return L;
  return DILocation::get(Caller.getContext(),
                         L->getScope()->getSubprogram()->getLine(), 0,
                         L->getScope(), L->getInlinedAt());
}

static void setMarks(CallBase &Call, const DILocation &L, unsigned Marks) {
  // Only a large base and a large duplication factor do not fit together.
  unsigned Base = L.getBaseDiscriminator(), Factor = L.getDuplicationFactor();
  std::optional<unsigned> Encoded =
      DILocation::encodeDiscriminator(Base, Factor > 1 ? Factor : 0, Marks);
  if (!Encoded)
    Encoded = DILocation::encodeDiscriminator(Base, 0, Marks);
  Call.setDebugLoc(L.cloneWithDiscriminator(*Encoded));
}

void pibe::addDebugMark(CallBase &Call, DebugMark Mark) {
  if (DISubprogram *Caller = Call.getFunction()->getSubprogram()) {
    const DILocation &L = *withLine(Call.getDebugLoc(), *Caller);
    setMarks(Call, L, L.getCopyIdentifier() | Mark);
  }
}

/// CodeExtractor starts a subprogram at line 0, and a line cannot be changed.
static void replaceSubprogram(Function &Slow, const DISubprogram &Parent) {
  DISubprogram *Old = Slow.getSubprogram();
  DIBuilder Builder(*Slow.getParent(), false, Parent.getUnit());
  DISubprogram *New = Builder.createFunction(
      Parent.getFile(), (Parent.getName() + ".slow").str(), "",
      Parent.getFile(), Parent.getLine(), Old->getType(), Parent.getScopeLine(),
      Old->getFlags(), Old->getSPFlags());
  Builder.finalizeSubprogram(New);

  // Keep the mapper out of what the slow path shares with other functions.
  ValueToValueMapTy Map;
  for (Instruction &I : instructions(Slow))
    for (DILocation *L = I.getDebugLoc(); L; L = L->getInlinedAt()) {
      DISubprogram *Shared = L->getScope()->getSubprogram();
      Map.MD()[Shared].reset(Shared);
      Map.MD()[Shared->getUnit()].reset(Shared->getUnit());
    }
  Map.MD()[Old].reset(New);
  RemapFunction(Slow, Map,
                RF_IgnoreMissingLocals | RF_ReuseAndMutateDistinctMDs);
}

void pibe::describeSlowPath(CallBase &Call) {
  DISubprogram *Parent = Call.getFunction()->getSubprogram();
  if (!Parent)
    return;
  replaceSubprogram(*Call.getCalledFunction(), *Parent);

  // It has the location of the first instruction that moved, inlined or not.
  const DILocation *L = Call.getDebugLoc();
  while (L && L->getInlinedAt())
    L = L->getInlinedAt();
  setMarks(Call, *withLine(L, *Parent), ToSlowPath);
}
