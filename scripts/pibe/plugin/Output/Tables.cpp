// SPDX-License-Identifier: GPL-2.0

#include "Output/Tables.h"
#include "llvm/IR/GlobalValue.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

std::string pibe::tableRow(StringRef Section, StringRef From, StringRef To) {
  return formatv(".pushsection {0}, \"a\"\n.balign 4\n"
                 ".long {1} - ., {2} - .\n.popsection\n",
                 Section, From, To);
}

std::string pibe::asmName(StringRef Name) {
  return ("\"" + GlobalValue::dropLLVMManglingEscape(Name) + "\"").str();
}
