// SPDX-License-Identifier: GPL-2.0
//
// Writes the record that "pibe explain" and "pibe report" read. It holds what
// they cannot learn from the binary: which calls were removed, why the others
// were kept, and how often each runs. LLVM's remarks would not do, as they lack
// the final state of a call and take seconds to parse.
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

  /// Record that \p S is inlined. Call this while the instruction still exists.
  /// The callee keeps \p OpenShare of the call's weight, for the times when the
  /// copy's gate is open.
  void addInlined(const Site &S, double OpenShare);
  /// Record a call that was kept. The fraction \p Share of its runs go to \p
  /// Callee.
  void addKept(const Site &S, const llvm::Function *Callee, double Share,
               std::optional<Refusal> Why);

  /// Write the file that -pibe-decisions names, if any. \p InlinedList is the
  /// text of __pibe_inlined. Its checksum is written too, so that a reader can
  /// tell whether the record belongs to a given binary.
  llvm::Error write(llvm::StringRef InlinedList) const;

  /// Whether \p S was profiled or made by the plugin. Any other call needs no
  /// row, because the binary shows all there is to know about it.
  static bool isWorthARow(const Site &S);

private:
  /// How often a function's own code is entered: by the calls of the profile
  /// that are not inlined, and by those that are supposed behind gates.
  struct OwnEntries {
    double Profiled = 0, Supposed = 0;
  };

  double profiledShare(const llvm::Function &F) const;
  void addCall(llvm::StringRef Row, const Site &S, const llvm::Function *Callee,
               double Share);

  Namer Names;
  llvm::DenseMap<const llvm::Function *, OwnEntries> Entered;
  std::string Text;
  llvm::raw_string_ostream Rows{Text};
};

} // namespace pibe

#endif
