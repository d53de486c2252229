// SPDX-License-Identifier: GPL-2.0
//
// What "pibe explain" and "pibe report" cannot learn from the binary: which
// calls went, why the others stayed, and how often each runs. Remarks lack the
// final state of a call, and take seconds to parse.
// Documentation/pibe/explain.rst describes the rows.

#ifndef PIBE_DECISIONS_H
#define PIBE_DECISIONS_H

#include "Rules/KernelRules.h"

namespace pibe {

class Decisions {
public:
  /// \p OptOut names the option that covers \p F, if any.
  void addFunction(const llvm::Function &F, double Entries,
                   llvm::StringRef OptOut = "");
  void addNewSize(const llvm::Function &F, unsigned Bytes);

  /// Call this before the call goes.
  void addInlined(const Site &S);
  /// A call that stays, and of whose runs \p Share go to \p Callee.
  void addKept(const Site &S, const llvm::Function *Callee, double Share,
               std::optional<Refusal> Why);

  /// Write the file that -pibe-decisions names, if any. \p InlinedList is the
  /// text in __pibe_inlined, by which a reader knows the binary.
  llvm::Error write(llvm::StringRef InlinedList) const;

  /// The binary says all there is to say of any other call.
  static bool isWorthARow(const Site &S);

private:
  void addCall(llvm::StringRef Row, const Site &S, const llvm::Function *Callee,
               double Share);

  Namer Names;
  std::string Text;
  llvm::raw_string_ostream Rows{Text};
};

} // namespace pibe

#endif
