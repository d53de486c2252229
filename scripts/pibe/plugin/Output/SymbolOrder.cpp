// SPDX-License-Identifier: GPL-2.0

#include "Output/SymbolOrder.h"
#include "Output/Tables.h"

using namespace llvm;

/// The assembler lists local symbols in the order in which it first meets them.
void pibe::pinSymbolOrder(Module &M) {
  std::string Mentions;
  for (const GlobalObject &Object : M.global_objects())
    if (Object.hasInternalLinkage())
      Mentions += ".local " + asmName(Object.getName()) + "\n";
  M.setModuleInlineAsm(Mentions + M.getModuleInlineAsm());
}
