// Runs a launch's blocks on worker threads, and turns their faults into reports. Python calls the functions at the end.
#include <fenv.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <ucontext.h>

#include <chrono>
#include <utility>

#include "../sanitizer/sanitizer.h"
#include "block.h"

namespace tc::emulator {

__thread Block* block __attribute__((tls_model("initial-exec")));

namespace {

constexpr size_t MAX_WORKERS = 264;  // an H100 holds at least as many blocks of any size at once
constexpr int STOP_SIGNAL = SIGURG;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, STOP_SIGNAL};

// Launches take turns, so the running one's mutex guards these.
struct sigaction earlier_actions[NSIG];
std::vector<Block*> idle_blocks;

// A signal handler can't safely build a report, so it leaves this.
struct Crash {
  int signal;
  Site site;
  const void* address;
};
__thread Crash crash __attribute__((tls_model("initial-exec")));

Site interrupted_site(void* context) {
  [[maybe_unused]] const mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  return reinterpret_cast<Site>(machine.gregs[REG_RIP] + 1);
#elif defined(__aarch64__)
  return reinterpret_cast<Site>(machine.pc + 1);
#else
  return nullptr;
#endif
}

void on_signal(int signal, siginfo_t* info, void* context) {
  if (!block) {
    // Another thread's fault happens again on return, and then meets the handler that it expected.
    if (signal != STOP_SIGNAL) sigaction(signal, &earlier_actions[signal], nullptr);
    return;
  }
  const Site site = interrupted_site(context);
  const bool in_kernel = block->launch->in_kernel(site);
  // The runtime and libc may hold locks. The runtime stops by itself, and the signal is sent again.
  if (signal == STOP_SIGNAL && !(in_kernel && block->launch->stopping)) return;
  crash = {signal, in_kernel ? site : nullptr, info->si_addr};
  siglongjmp(*block->escape, 1);
}

std::string describe(const Crash& crash) {
  const char* const address = static_cast<const char*>(crash.address);
  if (crash.signal == SIGFPE) return "integer division by zero";
  if (crash.signal == SIGILL || crash.signal == SIGTRAP)
    return "an index is outside a local array, or the code trapped";
  if (block->stacks.is_guard(address)) return "the thread's local memory overflows its stack";
  if (size_t(address - block->shared_end) < MAX_SHARED_BYTES) {
    return text("access to byte %td of shared memory, which has %u", address - block->shared,
                block->launch->shared_bytes);
  }
  return text("illegal memory access at address %p", crash.address);
}

Report about_current_thread(const std::string& message, Site site) {
  const Thread& thread = *block->current;
  if (!site) site = block->late_site ? block->late_site : thread.site;
  return {{site, text("%s (thread %u of %s)", message.c_str(), thread.index, block_name(block->running->index).c_str())}};
}

// Only the first to stop a launch reports why: the rest may be its consequences.
void stop(Launch& launch, const Report& report) {
  if (!launch.stopping.exchange(true)) launch.add(report);
}

// The blocks take turns, each getting as far ahead of the others as it can.
void run_cluster(const std::vector<Block*>& cluster, u64 n) {
  for (Block* member : cluster) {
    const Dim3 grid = member->launch->grid;
    (block = member)->begin({u32(n % grid.x), u32(n / grid.x % grid.y), u32(n / grid.x / grid.y)});
    ++n;
  }
  for (bool moved = true; std::exchange(moved, false) || pass_grid_barrier(cluster);) {
    for (Block* member : cluster) moved |= (block = member)->advance();
  }
  for (Block* member : cluster) {
    if (member->alive_warps) (block = member)->report_deadlock();
  }
  if (Launch& launch = *block->launch; launch.cooperative) {
    std::lock_guard lock(launch.mutex);
    launch.has_ended_block = true;
  }
}

void run_blocks(Launch& launch, const std::vector<Block*>& cluster) {
  sigjmp_buf escape;
  std::vector<Sanitizer> sanitizers(launch.sanitize ? cluster.size() : 0);
  for (size_t rank = 0; rank < cluster.size(); ++rank) {
    Block& member = *cluster[rank];
    member.launch = &launch, member.escape = &escape;
    member.sanitizer = launch.sanitize ? &sanitizers[rank] : nullptr;
    member.cluster = &cluster, member.rank = rank;
  }
  crash = {};
  if (sigsetjmp(escape, true) == 0) {
    for (u64 n; !launch.stopping && (n = launch.next_block.fetch_add(launch.cluster)) < launch.block_count();) {
      run_cluster(cluster, n);
    }
  } else if (crash.signal && crash.signal != STOP_SIGNAL) {
    stop(launch, about_current_thread(describe(crash), crash.site));
  }
  for (Block* member : cluster) block = member, TC_OBSERVE(end_block());  // what it held back may explain a fault
  block = nullptr;
}

bool is_usable(const Block* block) { return block->stacks.usable() && block->shared_end; }

void* work(void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  std::unique_lock lock(launch.mutex);
  std::vector<Block*> cluster(launch.cluster);
  for (Block*& member : cluster) {
    if (idle_blocks.empty()) idle_blocks.push_back(new Block(launch.running.size() <= std::min(launch.cores, 16u)));
    member = idle_blocks.back();
    idle_blocks.pop_back();
  }
  lock.unlock();

  // A fibre that overflowed has no stack left to handle the signal on.
  char signal_stack[64 << 10];
  stack_t alternate = {signal_stack, 0, sizeof(signal_stack)};
  sigaltstack(&alternate, nullptr);
  fesetenv(FE_DFL_ENV);  // the caller may have asked for subnormals to be flushed
  if (std::all_of(cluster.begin(), cluster.end(), is_usable)) run_blocks(launch, cluster);
  else stop(launch, {{nullptr, "the emulator cannot reserve address space for its threads' stacks"}});
  alternate.ss_flags = SS_DISABLE;
  sigaltstack(&alternate, nullptr);

  lock.lock();
  std::copy_if(cluster.begin(), cluster.end(), std::back_inserter(idle_blocks), is_usable);
  launch.running.erase(std::find(launch.running.begin(), launch.running.end(), pthread_self()));
  if (launch.running.empty() || launch.stopping) launch.finished.notify_all();
  return nullptr;
}

int find_library(dl_phdr_info* library, size_t, void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  const char* const start = reinterpret_cast<const char*>(library->dlpi_addr);
  const char* const entry = reinterpret_cast<const char*>(launch.entry);
  const char* end = start;
  bool found = false;
  for (const auto* segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; ++segment) {
    if (segment->p_type != PT_LOAD) continue;
    found |= size_t(entry - (start + segment->p_vaddr)) < segment->p_memsz;
    end = std::max(end, start + segment->p_vaddr + segment->p_memsz);
  }
  if (found) launch.library_start = start, launch.library_end = end;
  return found;
}

std::string formatted(const char* format, va_list arguments) {
  char buffer[1024];
  vsnprintf(buffer, sizeof(buffer), format, arguments);
  return buffer;
}

}  // namespace

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string message = formatted(format, arguments);
  va_end(arguments);
  fail(about_current_thread(message, nullptr));
}

void fail(const Report& report) {
  stop(*block->launch, report);
  siglongjmp(*block->escape, 1);
}

std::string block_name(Dim3 index) {
  const Dim3 grid = block->launch->grid;
  if (grid.z > 1) return text("block (%u, %u, %u)", index.x, index.y, index.z);
  return grid.y > 1 ? text("block (%u, %u)", index.x, index.y) : text("block %u", index.x);
}

Launch::Launch(const Request& request) : Request(request) {
  dl_iterate_phdr(find_library, this);
  if (sanitize) global_memory = new GlobalMemory(*this);
}

Launch::~Launch() { delete global_memory; }

bool Launch::in_kernel(Site site) const { return library_start <= site && site < library_end; }

void Launch::add_worker() {
  std::lock_guard lock(mutex);
  pthread_t worker;
  if (next_block >= block_count() || (running.size() >= MAX_WORKERS && !cooperative)) return;
  if (pthread_create(&worker, nullptr, work, this) == 0) workers.push_back(worker), running.push_back(worker);
}

// A line for each remark, "offset into the library, tab, text", and an empty line after each report.
void Launch::add(const Report& report) {
  std::lock_guard lock(mutex);
  for (const Remark& remark : report) {
    const size_t offset = in_kernel(remark.site) ? static_cast<const char*>(remark.site) - 1 - library_start : 0;
    reports += std::to_string(offset) + "\t" + remark.text + "\n";
  }
  reports += "\n";
}

#define TC_EXPORT extern "C" __attribute__((visibility("default")))

// Python may be interrupted before it could store a handle, so the launch stays here.
static Launch* launch;

TC_EXPORT void tc_start(const Request* request) {
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  for (int signal : SIGNALS) sigaction(signal, &action, &earlier_actions[signal]);

  launch = new Launch(*request);
  for (u64 i = 0; i < std::min<u64>(launch->cores, launch->block_count() / launch->cluster); ++i) {
    launch->add_worker();
  }
  if (launch->next_block == 0 && launch->workers.empty())
    stop(*launch, {{nullptr, "the emulator cannot start a thread"}});
}

// Waits a short while, and says whether the launch is over.
TC_EXPORT bool tc_wait() {
  std::unique_lock lock(launch->mutex);
  if (launch->stopping) {
    for (pthread_t worker : launch->running) pthread_kill(worker, STOP_SIGNAL);
  }
  if (!launch->running.empty()) launch->finished.wait_for(lock, std::chrono::milliseconds(launch->stopping ? 1 : 50));
  return launch->running.empty();
}

// Stops the launch, if there is one, and frees it. Its reports stay valid until the next call.
TC_EXPORT const char* tc_finish() {
  static std::string reports;
  if (!launch) return "";
  for (launch->stopping = true; !tc_wait();) continue;
  for (pthread_t worker : launch->workers) pthread_join(worker, nullptr);
  for (int signal : SIGNALS) sigaction(signal, &earlier_actions[signal], nullptr);
  reports = std::move(launch->reports);
  delete std::exchange(launch, nullptr);
  return reports.c_str();
}

}  // namespace tc::emulator
