/* Preloaded, this makes a process believe that its processor has nothing wider than AVX2.
 *
 * The libraries' own settings are not enough: MLAS and XNNPACK have none, and OpenVINO and XLA call them.
 * So Linux is asked to make CPUID fault, and the handler answers in its place.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *fault, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (fault->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID, sizeof CPUID)) {
    signal(number, SIG_DFL); /* a real crash, which now happens again */
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && subleaf == 0) { /* all of AVX-512 and AMX */
    b &= ~0xdc230000u, c &= ~0x00005842u, d &= ~0x03c0010cu;
  } else if (leaf == 7 && subleaf == 1) { /* their later additions, and AVX10 */
    a &= ~0x00200020u, d &= ~0x00080100u;
  }
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) static void hide(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
  if (allow_cpuid(0)) {
    perror("AVX-512 cannot be hidden without the flag cpuid_fault in /proc/cpuinfo");
    _exit(1);
  }
}
