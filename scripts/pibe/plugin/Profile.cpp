// SPDX-License-Identifier: GPL-2.0

#include "Profile.h"
#include "Counts.h"
#include "Sites.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using namespace pibe;

namespace {

struct Edge {
  uint64_t Count;
  Chain Frames;
  StringRef Callee, Kind;

  bool hasFixedCallee() const { return Kind != "indirect" && Kind != "static"; }
};

/// Finds the calls that an edge may mean. The profiled kernel may have inlined
/// more than this one, or less, and lines may have moved since.
class SiteIndex {
public:
  void add(CallBase *Call, ArrayRef<Frame> Frames, StringRef Callee);
  ArrayRef<CallBase *> find(ArrayRef<Frame> Frames, StringRef Callee) const;

private:
  using Map = DenseMap<hash_code, SmallVector<CallBase *, 1>>;
  /// By whole inline chain, and by every shorter chain that ends at the call.
  Map Whole, Inner;
};

/// Gathers the counts of each call from the edges that mean it.
class Matcher {
public:
  Matcher(Module &M, ArrayRef<Edge> Edges);
  bool isInThisLink(const Edge &E) const {
    return Files.contains(Namer::fileOf(E.Frames.front().Function));
  }
  bool match(const Edge &E);
  void annotate();

private:
  struct Tally {
    double Runs = 0;
    MapVector<Function *, double> Targets;
  };

  ArrayRef<Function *> findTargets(StringRef Name) const;

  Namer Names;
  SiteIndex Index;
  StringSet<> Files;
  StringMap<SmallVector<Function *, 1>> Functions;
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
      // With a part of the chain, this would be every user of a wrapper.
      if (auto It = Inner.find(Key); !Skip && It != Inner.end())
        return It->second;
    }
  return {};
}

Matcher::Matcher(Module &M, ArrayRef<Edge> Edges) {
  StringSet<> Profiled;
  for (const Edge &E : Edges)
    Profiled.insert(E.Frames.back().Function);

  for (Function &F : M) {
    StringRef Name = Names.name(F);
    if (!F.isIntrinsic() && (F.hasAddressTaken() || !F.hasLocalLinkage()))
      Functions[Name].push_back(&F);
    if (!F.isDeclaration())
      Files.insert(Namer::fileOf(Name));
    for (const Site &S : sitesOf(F))
      if (Chain Frames = Names.chain(*S.Call);
          Profiled.contains(Frames.back().Function))
        Index.add(S.Call, Frames, Names.calleeName(S));
  }
}

/// More than one if it is a static function in a header. A function of another
/// link is known here, if at all, by a declaration without a file.
ArrayRef<Function *> Matcher::findTargets(StringRef Name) const {
  for (StringRef Key : {Name, Namer::withoutFile(Name)})
    if (auto It = Functions.find(Key); It != Functions.end())
      return It->second;
  return {};
}

bool Matcher::match(const Edge &E) {
  ArrayRef<CallBase *> Calls =
      Index.find(E.Frames, E.hasFixedCallee() ? E.Callee : "");
  ArrayRef<Function *> Targets;
  if (!E.hasFixedCallee())
    Targets = findTargets(E.Callee);

  // Where several calls fit, the type of the target may tell them apart.
  SmallVector<CallBase *> Fitting;
  for (CallBase *Call : Calls)
    if (!Targets.empty() &&
        Call->getFunctionType() == Targets.front()->getFunctionType())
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
  return !Calls.empty();
}

void Matcher::annotate() {
  for (auto &[Call, T] : Tallies) {
    setCount(*Call, {T.Runs, T.Runs});
    setTargets(*Call, rankTargets(T.Targets, T.Runs));
  }
}

Expected<ProfileFit> pibe::applyProfile(Module &M, StringRef Path) {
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

  ProfileFit Fit;
  Matcher Match(M, Edges);
  for (const Edge &E : Edges) {
    bool Matched = Match.match(E);
    Fit.Total += E.Count;
    Fit.InThisLink += Matched || Match.isInThisLink(E) ? E.Count : 0;
    Fit.Matched += Matched ? E.Count : 0;
    if (E.Kind == "direct" || E.Kind == "indirect")
      Fit.CallCounts.push_back(E.Count);
    if (E.Kind == "indirect")
      Fit.IndirectCounts.push_back(E.Count);
  }
  Match.annotate();
  sort(Fit.CallCounts, std::greater<>());
  sort(Fit.IndirectCounts, std::greater<>());
  return Fit;
}
