// SPDX-License-Identifier: GPL-2.0
//
// A policy decides which moves to ask the Editor for, and in which order. The
// planner is the default; the paper's policy is there for comparison.

#ifndef PIBE_POLICIES_H
#define PIBE_POLICIES_H

#include "Profile/Profile.h"
#include "Transform/Editor.h"
#include <queue>

namespace pibe {

/// Promote and inline as the PIBE paper does, without guards or switches.
void runPaperPolicy(Editor &E, const ProfileFit &Fit);

/// Choose by gain per byte until the code would grow past \p MaxBytes.
void runPlanner(Editor &E, double MaxBytes);

/// The most bytes that the code may take, including the stubs of switches.
double sizeLimit(double OriginalBytes);

/// A queue of moves on calls, best first. Equal ones keep their order, so that
/// the same inputs always give the same kernel.
template <typename MoveT> class MoveQueue {
public:
  struct Entry {
    double Priority;
    uint64_t Age;
    llvm::WeakVH Call;
    MoveT Move;

    bool operator<(const Entry &Other) const {
      return std::tie(Priority, Other.Age) < std::tie(Other.Priority, Age);
    }
  };

  void push(double Priority, llvm::CallBase &Call, MoveT Move) {
    Entries.push({Priority, Pushed++, &Call, Move});
  }

  /// Skips calls that have been deleted.
  std::optional<Entry> pop() {
    while (!Entries.empty()) {
      Entry Best = Entries.top();
      Entries.pop();
      if (Best.Call)
        return Best;
    }
    return std::nullopt;
  }

private:
  std::priority_queue<Entry> Entries;
  uint64_t Pushed = 0;
};

} // namespace pibe

#endif
