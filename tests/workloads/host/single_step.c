// Runs a program as far as its first getppid, and answers a line with its pid. At the next line it
// single-steps the program, so that the kernel raises SIGTRAP at each of its next instructions.
// Usage: single_step COUNT PROGRAM [ARGUMENT...]

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Resumes the child, and returns the signal that stops it next.
static long resume(int how, pid_t child, long signal)
{
	int status;

	if (ptrace(how, child, 0, signal) || waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status))
		exit(1);
	return WSTOPSIG(status);
}

int main(int argc, char **argv)
{
	struct __ptrace_syscall_info call = { 0 };
	char line[64];
	long signal = 0;
	pid_t child = argc > 2 ? fork() : -1;

	if (child == 0) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execv(argv[2], argv + 2);
	}
	if (child <= 0 || waitpid(child, NULL, 0) < 0)
		return 1;
	ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
	while (call.op != PTRACE_SYSCALL_INFO_ENTRY || call.entry.nr != SYS_getppid) {
		resume(PTRACE_SYSCALL, child, 0);
		ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof(call), &call);
	}
	if (!fgets(line, sizeof(line), stdin))
		return 1;
	printf("%d\n", child);
	fflush(stdout);
	if (!fgets(line, sizeof(line), stdin))
		return 1;
	for (long left = atol(argv[1]); left > 0; left--)
		signal = resume(PTRACE_SINGLESTEP, child, signal == SIGTRAP ? 0 : signal);
	puts("done");
	fflush(stdout);
	// The child lives until the input ends.
	return fgets(line, sizeof(line), stdin) != NULL;
}
