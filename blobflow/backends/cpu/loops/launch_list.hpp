// The native calls that one kernel function makes, with gaps for the addresses of its operands.

// `run_chunks` of the scheduler, which has idle workers help.
using RunChunks = void (*)(void (*chunk)(void*, long long), void* argument, long long count);

constexpr int MOST_ARGUMENTS = 16;
// An address has a slot: that of an operand, to whose own address it is added, or one of these.
constexpr int ABSOLUTE = -1, SCRATCH = -2;
// An outcome is 0, the fault of a check that failed, or this.
constexpr Index NO_MEMORY = -1;

struct KernelCall {
  Entry entry;
  Index start, stop;  // of its chunks, among those of all the calls that run together
  Word words[MOST_ARGUMENTS];
  int slots[MOST_ARGUMENTS];
};

inline Report run_kernels(KernelCall* calls, Index count, RunChunks run_chunks) {
  struct Shared {
    const KernelCall* calls;
    Report report;
  } shared = {calls, {}};
  auto run_chunk = [](void* given, long long index) {
    auto& [first, report] = *static_cast<Shared*>(given);
    const KernelCall* call = first;
    while (index >= call->stop) call++;
    call->entry({index - call->start, call->stop - call->start, &report}, call->words);
  };
  if (count) run_chunks(run_chunk, &shared, calls[count - 1].stop);
  return shared.report;
}

struct Free {
  void operator()(char* memory) const { std::free(memory); }
};
using Memory = std::unique_ptr<char, Free>;

inline Memory allocate(Index bytes) {
  return Memory(static_cast<char*>(std::aligned_alloc(64, (bytes + 63) / 64 * 64)));
}

// See `Launch::plan` for the settings.
struct ProgramCall {
  const Code* code = nullptr;
  const Operation* operations;
  Array loops;
  Index start, stop, block;
  bool in_blocks;
  void* owner = nullptr;
  decltype(Launch::call_numpy) call_numpy = nullptr;

  Index points() const {
    return std::accumulate(loops.shape, loops.shape + loops.ndim, Index(1), std::multiplies<>());
  }

  // It may change `arrays`, of which there is one for each port.
  Index run(Array* arrays, RunChunks run_chunks) const {
    std::vector<Memory> copies;
    Launch launch;
    launch.code = code, launch.operations = operations, launch.block = block;
    launch.owner = owner, launch.call_numpy = call_numpy;
    for (Index port; (port = launch.plan(arrays, loops, start, stop, in_blocks)) >= 0;) {
      const Walk& walk = launch.walks[port];
      char* copy = copies.emplace_back(allocate(walk.high - walk.low)).get();
      if (!copy) return NO_MEMORY;
      std::memcpy(copy, walk.low, walk.high - walk.low);
      arrays[port].data = copy + (walk.data - walk.low);
    }
    auto run_chunk = [](void* own, long long index) {
      static_cast<Launch*>(own)->run_chunk(index);
    };
    run_chunks(run_chunk, &launch, launch.chunks);
    return launch.lacks_memory ? NO_MEMORY : launch.fault.load();
  }
};

class LaunchList {
 public:
  Index scratch_bytes = 0;

  void add_kernels(const KernelCall* calls, Index count) {
    steps.emplace_back().kernels.assign(calls, calls + count);
  }

  // It keeps copies of the shapes and strides. `slots` has one for each port.
  void add_program(const ProgramCall& call, const Array* arrays, const int* slots) {
    Step& step = steps.emplace_back();
    step.program = call;
    step.program.loops.shape = keep(call.loops.shape, call.loops.ndim);
    step.arrays.assign(arrays, arrays + call.code->ports);
    step.slots.assign(slots, slots + call.code->ports);
    for (Index port = 0; port < call.code->ports; port++) {
      Array& own = step.arrays[port];
      own.shape = keep(own.shape, own.ndim), own.strides = keep(own.strides, own.ndim);
      if (own.data == reinterpret_cast<const char*>(&arrays[port].number))
        own.data = reinterpret_cast<char*>(&own.number);
    }
  }

  // The steps from here to `end_branch` run only if one of these flags in the scratch is set.
  Index begin_branch(Range flags) {
    steps.emplace_back().flags = flags;
    return steps.size() - 1;
  }

  void end_branch(Index branch) { steps[branch].guarded = steps.size() - 1 - branch; }

  // One program that takes about a microsecond.
  bool is_brief() const {
    if (steps.size() != 1 || !steps[0].program.code) return steps.empty();
    return steps[0].program.points() * steps[0].program.code->instructions <= 4096;
  }

  // A kernel's fault comes with its `report`.
  Index run(char* const* operands, RunChunks run_chunks, Report& report) const {
    Memory scratch = scratch_bytes ? allocate(scratch_bytes) : nullptr;
    if (scratch_bytes && !scratch) return NO_MEMORY;
    auto fill = [&](void* offset, int slot) {
      char* base = slot == ABSOLUTE ? nullptr : slot == SCRATCH ? scratch.get() : operands[slot];
      return reinterpret_cast<char*>(reinterpret_cast<Index>(base) +
                                     reinterpret_cast<Index>(offset));
    };
    for (auto next = steps.begin(); next != steps.end();) {
      const Step& step = *next++;
      if (step.guarded) {
        const char* first = scratch.get() + step.flags.start;
        if (!std::memchr(first, true, step.flags.stop - step.flags.start)) next += step.guarded;
        continue;
      }
      if (!step.program.code) {
        std::vector<KernelCall> calls = step.kernels;
        for (KernelCall& call : calls)
          for (int at = 0; at < MOST_ARGUMENTS; at++)
            if (call.slots[at] != ABSOLUTE)
              call.words[at].pointer = fill(call.words[at].pointer, call.slots[at]);
        const Report found = run_kernels(calls.data(), calls.size(), run_chunks);
        if (found.fault) return (report = found).fault;
        continue;
      }
      Few<Array, 8> arrays;
      arrays.resize(step.arrays.size());
      for (size_t port = 0; port < step.arrays.size(); port++) {
        arrays[port] = step.arrays[port];
        arrays[port].data = fill(arrays[port].data, step.slots[port]);
      }
      if (Index outcome = step.program.run(arrays.items, run_chunks)) return outcome;
    }
    return 0;
  }

 private:
  struct Step {  // kernels, a program or a branch
    std::vector<KernelCall> kernels;
    ProgramCall program;
    std::vector<Array> arrays;
    std::vector<int> slots;
    Range flags = {};
    Index guarded = 0;  // steps
  };

  std::deque<Step> steps;  // which never move
  std::deque<std::vector<Py_ssize_t>> sizes;

  const Py_ssize_t* keep(const Py_ssize_t* given, Index count) {
    return sizes.emplace_back(given, given + count).data();
  }
};
