// SPDX-License-Identifier: GPL-2.0

#include "Profile/Profile.h"
#include "Profile/Counts.h"
#include "Profile/Inference.h"
#include "Profile/Renames.h"
#include "Support/Options.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using namespace pibe;

/// A profile is taken to come from a kernel that LTO has inlined if this share
/// of its weight has longer inline chains than the calls here.
static constexpr double MinShareOfLongerChains = 0.1;

namespace {

struct Edge {
  uint64_t Count;
  Chain Frames;
  StringRef Callee, Kind;

  bool hasFixedCallee() const { return Kind != "indirect" && Kind != "static"; }
  /// Whether the edge names only the calling function, without file or line. A
  /// kernel without debug info can say no more than that.
  bool isBare() const {
    return Frames.size() == 1 && Namer::fileOf(Frames.front().Function).empty();
  }
};

/// The edges point into the file.
struct ProfileText {
  std::unique_ptr<MemoryBuffer> File;
  std::vector<Edge> Edges;
};

/// Finds the calls that an edge may mean. The profiled kernel may have inlined
/// more than this one, or less, and lines may have moved since.
class SiteIndex {
public:
  void add(CallBase *Call, ArrayRef<Frame> Frames, StringRef Callee);
  ArrayRef<CallBase *> find(ArrayRef<Frame> Frames, StringRef Callee) const;

  /// \p Name is a function or an inlined frame around the call, at any depth.
  void addWithin(CallBase *Call, StringRef Name, StringRef Callee);
  ArrayRef<CallBase *> findWithin(StringRef Name, StringRef Callee) const;

private:
  using Map = DenseMap<hash_code, SmallVector<CallBase *, 1>>;
  /// By whole inline chain, and by every shorter chain that ends at the call.
  Map Whole, Inner;
  Map Within;
};

/// Gathers the counts of each call from the edges that mean it.
class Matcher {
public:
  /// Gives the functions in \p Edges the names that they have now.
  Matcher(Module &M, MutableArrayRef<Edge> Edges);
  bool isInThisLink(const Edge &E) const {
    StringRef Caller = E.Frames.front().Function;
    return E.isBare() ? BareNames.contains(Caller)
                      : Files.contains(Namer::fileOf(Caller));
  }
  bool match(const Edge &E);
  /// Call this after the last match().
  void addOnceInlined(Module &M, FunctionAnalysisManager &FAM);
  void annotate();
  void addAsGuess(double Runs, EntryCounts &Entries);

private:
  struct Tally {
    double Runs = 0;
    bool IsGuess = false;
    MapVector<Function *, double> Targets;
  };

  ArrayRef<CallBase *> findCalls(const Edge &E, StringRef Callee) const;
  ArrayRef<Function *> findTargets(StringRef Name) const;

  double MatchedWeight = 0, LongerChainsWeight = 0;
  Namer Names;
  SiteIndex Index;
  StringSet<> Files, BareNames;
  StringMap<SmallVector<Function *, 1>> Functions, FunctionsByBareName;
  MapVector<CallBase *, Tally> Tallies;
};

} // namespace

static std::optional<Edge> parseEdge(StringRef Line) {
  SmallVector<StringRef, 5> Fields, Places;
  Line.split(Fields, '\t');
  Edge E;
  if (Fields.size() != 5 || Fields[0].getAsInteger(10, E.Count))
    return std::nullopt;
  Fields[3].split(Places, '>');
  E.Frames.push_back({Fields[1], Places.front()});
  for (StringRef Inlined : drop_begin(Places)) {
    auto [Function, Place] = Inlined.rsplit(':');
    E.Frames.push_back({Function, Place});
  }
  E.Callee = Fields[2];
  E.Kind = Fields[4];
  return E;
}

static hash_code key(ArrayRef<Frame> Frames, StringRef Callee, bool WithLines) {
  // A callee has a file only if it is in the caller's link, so leave that out.
  hash_code Key = hash_combine(Namer::withoutFile(Callee), WithLines);
  for (const Frame &F : Frames)
    Key = hash_combine(Key, F.Function, WithLines ? F.Place : "");
  return Key;
}

void SiteIndex::add(CallBase *Call, ArrayRef<Frame> Frames, StringRef Callee) {
  for (bool WithLines : {true, false})
    for (size_t Skip = 0; Skip < Frames.size(); ++Skip)
      (Skip ? Inner : Whole)[key(Frames.drop_front(Skip), Callee, WithLines)]
          .push_back(Call);
}

ArrayRef<CallBase *> SiteIndex::find(ArrayRef<Frame> Frames,
                                     StringRef Callee) const {
  for (size_t Skip = 0; Skip < Frames.size(); ++Skip)
    for (bool WithLines : {true, false}) {
      hash_code Key = key(Frames.drop_front(Skip), Callee, WithLines);
      if (auto It = Whole.find(Key); It != Whole.end())
        return It->second;
      // Do not match a shortened chain against the inner chains too. That would
      // find the call in every function that uses the same inline wrapper.
      if (auto It = Inner.find(Key); !Skip && It != Inner.end())
        return It->second;
    }
  return {};
}

void SiteIndex::addWithin(CallBase *Call, StringRef Name, StringRef Callee) {
  auto &Calls = Within[key(Frame{Name, ""}, Callee, false)];
  if (Calls.empty() || Calls.back() != Call)
    Calls.push_back(Call);
}

ArrayRef<CallBase *> SiteIndex::findWithin(StringRef Name,
                                           StringRef Callee) const {
  auto It = Within.find(key(Frame{Name, ""}, Callee, false));
  return It == Within.end() ? ArrayRef<CallBase *>() : It->second;
}

static void followRenames(MutableArrayRef<Edge> Edges,
                          ArrayRef<NamedCall> Linked) {
  std::vector<NamedCall> Profiled;
  for (const Edge &E : Edges) {
    Profiled.push_back({E.Frames, E.hasFixedCallee() ? E.Callee : ""});
    Profiled.push_back({{}, E.Callee});
  }
  DenseMap<StringRef, StringRef> Renames = findRenames(Profiled, Linked);
  auto Follow = [&](StringRef &Name) {
    if (auto It = Renames.find(Name); It != Renames.end())
      Name = It->second;
  };
  for (Edge &E : Edges) {
    Follow(E.Callee);
    for (Frame &F : E.Frames)
      Follow(F.Function);
  }
}

Matcher::Matcher(Module &M, MutableArrayRef<Edge> Edges) {
  std::vector<CallBase *> Calls;
  std::vector<NamedCall> Linked;
  for (Function &F : M)
    for (const Site &S : sitesOf(F)) {
      Calls.push_back(S.Call);
      Linked.push_back({Names.chain(*S.Call), Names.calleeName(S)});
    }
  for (Function &F : M) {
    StringRef Name = Names.name(F);
    Linked.push_back({{}, Name});
    if (!F.isIntrinsic() && (F.hasAddressTaken() || !F.hasLocalLinkage())) {
      Functions[Name].push_back(&F);
      for (StringRef Bare : Names.bareNames(F))
        FunctionsByBareName[Bare].push_back(&F);
    }
    if (!F.isDeclaration()) {
      Files.insert(Namer::fileOf(Name));
      BareNames.insert(Namer::withoutFile(Name));
    }
  }
  followRenames(Edges, Linked);

  StringSet<> Profiled;
  for (const Edge &E : Edges)
    Profiled.insert(E.Frames.back().Function);
  for (auto [Call, Named] : zip_first(Calls, Linked)) {
    if (Profiled.contains(Named.Frames.back().Function))
      Index.add(Call, Named.Frames, Named.Callee);

    SmallVector<StringRef> Around = symbolsOf(*Call->getFunction());
    for (const Frame &F : Named.Frames)
      Around.push_back(Namer::withoutFile(F.Function));
    for (StringRef Name : Around)
      if (Profiled.contains(Name)) {
        BareNames.insert(Name);
        Index.addWithin(Call, Name, Named.Callee);
      }
  }
}

ArrayRef<CallBase *> Matcher::findCalls(const Edge &E, StringRef Callee) const {
  return E.isBare() ? Index.findWithin(E.Frames.front().Function, Callee)
                    : Index.find(E.Frames, Callee);
}

/// The functions that \p Name may mean. A static function in a header can have
/// several copies. A function of another link is known here, if at all, only by
/// a declaration, which has no file.
ArrayRef<Function *> Matcher::findTargets(StringRef Name) const {
  const auto &Known =
      Namer::fileOf(Name).empty() ? FunctionsByBareName : Functions;
  for (StringRef Key : {Name, Namer::withoutFile(Name)})
    if (auto It = Known.find(Key); It != Known.end())
      return It->second;
  return {};
}

bool Matcher::match(const Edge &E) {
  ArrayRef<CallBase *> Calls = findCalls(E, E.hasFixedCallee() ? E.Callee : "");
  // A sampled profile names the target of a paravirt call, but the IR does not.
  if (Calls.empty() && E.Kind == "asm")
    Calls = findCalls(E, UnknownSymbol);
  ArrayRef<Function *> Targets;
  if (!E.hasFixedCallee())
    Targets = findTargets(E.Callee);

  // Where several calls fit, the type of the target may tell them apart.
  SmallVector<CallBase *> Fitting;
  for (CallBase *Call : Calls)
    if (any_of(Targets, [&](const Function *Target) {
          return Call->getFunctionType() == Target->getFunctionType();
        }))
      Fitting.push_back(Call);
  if (!Fitting.empty())
    Calls = Fitting;

  for (CallBase *Call : Calls) {
    double Runs = static_cast<double>(E.Count) / Calls.size();
    Tally &T = Tallies[Call];
    T.Runs += Runs;
    for (Function *Target : Targets)
      T.Targets[Target] += Runs / Targets.size();
  }
  if (Calls.empty())
    return false;
  MatchedWeight += E.Count;
  if (E.Frames.size() > Names.chain(*Calls.front()).size())
    LongerChainsWeight += E.Count;
  return true;
}

void Matcher::addOnceInlined(Module &M, FunctionAnalysisManager &FAM) {
  if (!opts::Traceable ||
      LongerChainsWeight <= MinShareOfLongerChains * MatchedWeight)
    return;

  CallRuns Counted;
  EntryCounts Entries;
  for (auto &[Call, T] : Tallies) {
    Counted[Call] = T.Runs;
    if (const Function *Callee = Call->getCalledFunction())
      Entries[Callee] += T.Runs;
    for (auto [Callee, Runs] : T.Targets)
      Entries[Callee] += Runs;
  }
  for (auto [Call, Runs] :
       guessOnceInlined(M, FAM, Counted, std::move(Entries)))
    Tallies[Call] = {Runs, /*IsGuess=*/true, {}};
}

void Matcher::annotate() {
  for (auto &[Call, T] : Tallies) {
    setCount(*Call, {T.Runs, T.IsGuess ? 0 : T.Runs});
    setTargets(*Call, rankTargets(T.Targets, T.Runs));
  }
}

/// The calls gain \p Runs in all, and do not count as profiled.
void Matcher::addAsGuess(double Runs, EntryCounts &Entries) {
  for (auto &[Call, T] : Tallies) {
    double Scale = Runs / MatchedWeight;
    CallCount Count = getCount(*Call);
    MapVector<Function *, double> Targets;
    for (const Target &Known : getTargets(*Call))
      Targets[Known.Callee] = Known.Share * Count.Here;
    for (auto [Callee, Guessed] : T.Targets) {
      Targets[Callee] += Guessed * Scale;
      Entries[Callee] += Guessed * Scale;
    }
    if (const Function *Callee = Call->getCalledFunction())
      Entries[Callee] += T.Runs * Scale;

    Count.Here += T.Runs * Scale;
    setCount(*Call, Count);
    setTargets(*Call, rankTargets(Targets, Count.Here));
  }
}

static Expected<ProfileText> readProfile(StringRef Path) {
  auto File = MemoryBuffer::getFile(Path);
  if (!File)
    return createFileError(Path, File.getError());

  std::vector<Edge> Edges;
  for (line_iterator Line(**File, true, '#'); !Line.is_at_eof(); ++Line) {
    std::optional<Edge> E = parseEdge(*Line);
    if (!E)
      return createFileError(Path, Line.line_number(),
                             createStringError("not a canonical edge"));
    if (E->Count)
      Edges.push_back(std::move(*E));
  }
  return ProfileText{std::move(*File), std::move(Edges)};
}

Error pibe::addGeneralProfile(Module &M, FunctionAnalysisManager &FAM,
                              StringRef Path, double Runs,
                              EntryCounts &Entries) {
  Expected<ProfileText> Text = readProfile(Path);
  if (!Text)
    return Text.takeError();

  Matcher Match(M, Text->Edges);
  for (const Edge &E : Text->Edges)
    Match.match(E);
  Match.addOnceInlined(M, FAM);
  Match.addAsGuess(Runs, Entries);
  return Error::success();
}

Expected<ProfileFit> pibe::applyProfile(Module &M, FunctionAnalysisManager &FAM,
                                        StringRef Path) {
  Expected<ProfileText> Text = readProfile(Path);
  if (!Text)
    return Text.takeError();

  ProfileFit Fit;
  Matcher Match(M, Text->Edges);
  for (const Edge &E : Text->Edges) {
    bool Matched = Match.match(E);
    Fit.Total += E.Count;
    Fit.InThisLink += Matched || Match.isInThisLink(E) ? E.Count : 0;
    Fit.Matched += Matched ? E.Count : 0;
    if (E.Kind == "direct" || E.Kind == "indirect")
      Fit.CallCounts.push_back(E.Count);
    if (E.Kind == "indirect")
      Fit.IndirectCounts.push_back(E.Count);
  }
  Match.addOnceInlined(M, FAM);
  Match.annotate();
  sort(Fit.CallCounts, std::greater<>());
  sort(Fit.IndirectCounts, std::greater<>());
  return Fit;
}
