// SPDX-License-Identifier: GPL-2.0

#include "Output/InlinedList.h"
#include "Support/KernelInterface.h"
#include "Support/Sites.h"
#include "llvm/IR/Constants.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;
using namespace pibe;

void InlinedList::add(const Function &F) {
  for (StringRef Symbol : symbolsOf(F))
    Symbols.insert(finalName(Symbol).str());
}

std::string InlinedList::text() const {
  std::string Text;
  for (const std::string &Symbol : Symbols)
    Text.append(Symbol).push_back('\0');
  return Text;
}

void InlinedList::define(Module &M) const {
  Constant *Value = ConstantDataArray::getString(M.getContext(), text());
  auto *List = new GlobalVariable(M, Value->getType(), /*isConstant=*/true,
                                  GlobalValue::ExternalLinkage, Value);
  List->setVisibility(GlobalValue::HiddenVisibility);

  // vmlinux declares it.
  if (GlobalValue *Declared = M.getNamedValue(InlinedListSymbol)) {
    Declared->replaceAllUsesWith(List);
    Declared->eraseFromParent();
  }
  List->setName(InlinedListSymbol);
  appendToUsed(M, List);
}
