// Loads and runs a BPF program that makes the kernel allocate, so that it is on the stack of
// kmem:kmalloc. The program is attached to nothing.
//
// build: bpf_filter

#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "steps.h"

static int program = -1;

static int bpf(int command, union bpf_attr *attr) {
    long result = syscall(SYS_bpf, command, attr, sizeof *attr);
    if (result < 0) {
        perror("bpf");
        exit(1);
    }
    return (int)result;
}

// Loads the program as `grow_NUMBER`, and returns its id.
static long load(long number) {
    const struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2, .imm = 1200},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3},
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_skb_change_head},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.prog_type = BPF_PROG_TYPE_SCHED_CLS;
    attr.insn_cnt = sizeof code / sizeof *code;
    attr.insns = (unsigned long)code;
    attr.license = (unsigned long)"Dual MIT/GPL";
    snprintf(attr.prog_name, sizeof attr.prog_name, "grow_%d", (unsigned char)number);
    program = bpf(BPF_PROG_LOAD, &attr);

    struct bpf_prog_info info = {0};
    memset(&attr, 0, sizeof attr);
    attr.info.bpf_fd = program;
    attr.info.info_len = sizeof info;
    attr.info.info = (unsigned long)&info;
    bpf(BPF_OBJ_GET_INFO_BY_FD, &attr);
    return info.id;
}

// `load NUMBER` replaces the program, and `run ID` runs one, whoever loaded it.
static long step(const char *name, long count) {
    if (strcmp(name, "load") == 0) {
        close(program);
        return load(count);
    }
    union bpf_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.prog_id = count;
    int fd = bpf(BPF_PROG_GET_FD_BY_ID, &attr);
    const char packet[64] = {0};
    memset(&attr, 0, sizeof attr);
    attr.test.prog_fd = fd;
    attr.test.data_in = (unsigned long)packet;
    attr.test.data_size_in = sizeof packet;
    bpf(BPF_PROG_TEST_RUN, &attr);
    close(fd);
    return (int)attr.test.retval;
}

int main(int argc, char **argv) { return take_steps(argc, argv); }
