// Runs the kernels on the CPU, one fiber a CUDA thread.
//
// Several blocks are resident at once, and a seeded generator picks which block starts next and
// which warp runs next. So look-back really waits, and a missing barrier reads stale shared memory.
// All state is global: the caller runs one launch at a time.

// glibc's checked longjmp refuses to jump between stacks, and macOS hides ucontext without the second.
#undef _FORTIFY_SOURCE
#define _XOPEN_SOURCE 700

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "../kernels.cu"

emulator::Index threadIdx, blockIdx, gridDim;

namespace emulator {
namespace {

constexpr unsigned RESIDENT_BLOCKS = 4;
constexpr std::size_t STACK_BYTES = 32 * 1024;
constexpr int JUNK = 0xa5;

enum class State { READY, AT_WARP_COLLECTIVE, AT_BARRIER, DONE };

struct Fiber {
  jmp_buf context;
  State state;
  unsigned long long offered;
  std::unique_ptr<char[]> stack;
};

struct Block {
  alignas(16) char shared[SHARED_BYTES];
  std::vector<std::unique_ptr<Fiber>> fibers;  // Kept from launch to launch.
  std::vector<Exchange> exchanges;             // One a warp.
  unsigned index;
  unsigned live, at_barrier;  // Threads.
};

std::vector<Kernel>& kernels() {
  static std::vector<Kernel> registered;
  return registered;
}

jmp_buf scheduler;
Block blocks[RESIDENT_BLOCKS];
const Kernel* kernel;
const void* arguments;
Block* block;
Fiber* fiber;

void suspend(State state) {
  fiber->state = state;
  if (!_setjmp(fiber->context)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] void resume(Fiber& next) {
  fiber = &next;
  if (!_setjmp(scheduler)) _longjmp(next.context, 1);
}

void run_threads_forever() {
  for (;;) {
    suspend(State::DONE);
    kernel->body(arguments);
  }
}

// ucontext only gives the fiber its stack: switching with it would cost a system call each time.
[[gnu::noinline]] void start(Fiber& fresh) {
  fresh.stack.reset(new char[STACK_BYTES]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fresh.stack.get();
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_link = nullptr;
  makecontext(&context, run_threads_forever, 0);
  fiber = &fresh;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void admit(Block& resident, unsigned index) {
  while (resident.fibers.size() < kernel->threads) {
    start(*resident.fibers.emplace_back(std::make_unique<Fiber>()));
  }
  for (unsigned thread = 0; thread < kernel->threads; ++thread) resident.fibers[thread]->state = State::READY;
  std::memset(resident.shared, JUNK, SHARED_BYTES);
  resident.exchanges.resize(kernel->threads / 32);
  resident.index = index;
  resident.live = kernel->threads;
  resident.at_barrier = 0;
}

// Runs a warp until its lanes end, reach a barrier or yield. False if only some reach a collective.
bool run_warp(unsigned warp) {
  const auto* lanes = &block->fibers[warp * 32];
  for (;;) {
    unsigned ready = 0, collecting = 0;
    for (unsigned lane = 0; lane < 32; ++lane) {
      Fiber& thread = *lanes[lane];
      if (thread.state == State::READY) {
        threadIdx.x = warp * 32 + lane;
        resume(thread);
        block->live -= thread.state == State::DONE;
        block->at_barrier += thread.state == State::AT_BARRIER;
      }
      ready += thread.state == State::READY;
      collecting += thread.state == State::AT_WARP_COLLECTIVE;
    }
    if (collecting < 32) return collecting == 0 || ready > 0;

    Exchange& exchange = block->exchanges[warp];
    exchange.ballot = 0;
    for (unsigned lane = 0; lane < 32; ++lane) {
      exchange.values[lane] = lanes[lane]->offered;
      exchange.ballot |= unsigned(lanes[lane]->offered != 0) << lane;
      lanes[lane]->state = State::READY;
    }
  }
}

void open_barrier_if_reached() {
  if (block->at_barrier == 0 || block->at_barrier < block->live) return;
  block->at_barrier = 0;
  for (unsigned thread = 0; thread < kernel->threads; ++thread) {
    State& state = block->fibers[thread]->state;
    if (state == State::AT_BARRIER) state = State::READY;
  }
}

const char* run_grid(unsigned long long seed) {
  std::minstd_rand random(seed);
  std::vector<unsigned> waiting(gridDim.x);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::shuffle(waiting.begin(), waiting.end(), random);

  for (unsigned finished = 0; finished < gridDim.x;) {
    block = &blocks[random() % RESIDENT_BLOCKS];
    if (block->live == 0) {
      if (waiting.empty()) continue;
      admit(*block, waiting.back());
      waiting.pop_back();
    }
    blockIdx.x = block->index;
    if (!run_warp(random() % block->exchanges.size())) {
      // The stranded fibers are in the middle of this kernel, and cannot start another.
      for (Block& resident : blocks) resident = Block{};
      return "only part of a warp reached a collective";
    }
    open_barrier_if_reached();
    finished += block->live == 0;
  }
  return nullptr;
}

}  // namespace

bool register_kernel(Kernel entry) {
  kernels().push_back(entry);
  return true;
}

void* shared_memory() { return block->shared; }
void wait_for_block() { suspend(State::AT_BARRIER); }
void yield() { suspend(State::READY); }

const Exchange& exchange_in_warp(unsigned long long value) {
  fiber->offered = value;
  suspend(State::AT_WARP_COLLECTIVE);
  return block->exchanges[threadIdx.x / 32];
}

// Returns null, or a static message that says what was wrong.
extern "C" const char* gpu_sort_emulate(const char* name, unsigned grid, unsigned threads, const void* args,
                                        std::size_t args_size, unsigned long long seed) {
  const auto named = std::find_if(kernels().begin(), kernels().end(),
                                  [&](const Kernel& entry) { return std::strcmp(entry.name, name) == 0; });
  if (named == kernels().end()) return "no such kernel";
  if (named->args_size != args_size) return "the arguments have another size in Rust than in C++";
  if (named->threads != threads) return "the block size differs from the kernel's launch bounds";
  if (grid == 0) return "the grid is empty";

  kernel = &*named;
  arguments = args;
  gridDim.x = grid;
  return run_grid(seed);
}

}  // namespace emulator
