// A block's threads are fibres. Each warp runs as far as it can before the next one starts, and the
// order flips with every launch, so that a missing barrier gives a wrong result.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr unsigned kMostThreads = 256, kWarp = 32;

enum class State : std::uint8_t { Ready, AtShuffle, AtBarrier, Done };

// The compiler's own jumps, because swapcontext makes a system call each time.
using Resumption = void* [5];

struct Fibre {
  Resumption resumption;
  State state;
  bool started;
  unsigned shuffles, offered[2];
  char stack[64 * 1024];
};

Fibre fibres[kMostThreads];
Resumption scheduler;
const steppe::detail::FunctionRef<void()>* thread_body;

[[gnu::noinline]] void jump(Resumption to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void pause_in(State state) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.state = state;
  if (__builtin_setjmp(fibre.resumption) == 0) jump(scheduler);
}

[[noreturn]] void serve() {
  for (;;) {
    (*thread_body)();
    pause_in(State::Done);
  }
}

void start(Fibre& fibre) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre.stack, .ss_flags = 0, .ss_size = sizeof fibre.stack};
  makecontext(&context, serve, 0);
  fibre.started = true;
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler) != 0) return;
  Fibre& fibre = fibres[thread];
  fibre.started ? jump(fibre.resumption) : start(fibre);
}

// Lets the threads in `state` go on, and returns whether there were any. All must be there.
bool release(Fibre* first, unsigned count, State state) {
  const auto waiting =
      std::count_if(first, first + count, [&](const Fibre& fibre) { return fibre.state == state; });
  if (waiting == 0) return false;
  if (waiting != count) {
    std::fputs("CUDA emulation: only some threads reached a barrier or a shuffle\n", stderr);
    std::abort();
  }
  std::for_each(first, first + count, [](Fibre& fibre) { fibre.state = State::Ready; });
  return true;
}

void run_block(unsigned threads, bool reversed) {
  std::for_each(fibres, fibres + threads, [](Fibre& fibre) { fibre.shuffles = 0; });
  do {
    for (unsigned i = 0; i < threads; i += kWarp) {
      const unsigned first = reversed ? threads - kWarp - i : i;
      do {
        for (unsigned lane = 0; lane < kWarp; ++lane) resume(first + lane);
      } while (release(fibres + first, kWarp, State::AtShuffle));
    }
  } while (release(fibres, threads, State::AtBarrier));
}

}  // namespace

void __syncthreads() { pause_in(State::AtBarrier); }

unsigned __shfl_xor_sync(unsigned, unsigned value, int lane_bits) {
  // Two slots in turn, because a lane may reach the next shuffle before its partner has read.
  const unsigned slot = fibres[threadIdx.x].shuffles++ % 2;
  fibres[threadIdx.x].offered[slot] = value;
  pause_in(State::AtShuffle);
  return fibres[threadIdx.x ^ lane_bits].offered[slot];
}

void emulation::run_grid(unsigned blocks, unsigned threads,
                         steppe::detail::FunctionRef<void()> thread) {
  static bool reversed = false;
  reversed = !reversed;
  if (threads > kMostThreads || threads % kWarp != 0) std::abort();
  thread_body = &thread;
  gridDim.x = blocks;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = reversed ? blocks - 1 - i : i;
    run_block(threads, reversed);
  }
  thread_body = nullptr;
}
