//! perf's commands and flags, up to perf 7.2. The words of a list are separated by spaces.

use super::PerfFlagHandling::{self, Accept, Advise, Alias};

/// Commands, and what to type instead.
pub const COMMANDS: &[(&str, &str)] = &[
    (
        "probe",
        "a probe needs no definition here: `perfsieve record -e uprobe:FILE:FUNCTION`, `-e \
         kprobe:FUNCTION` or `-e usdt:PROVIDER:NAME`",
    ),
    (
        "sched timechart",
        "use `perfsieve record -e 'sched:*'`, then `perfsieve script` or `perfsieve export \
         --format timeline -o FILE`",
    ),
    (
        "kmem",
        "use `perfsieve record -e 'kmem:*'`, then `perfsieve report -s call_site`",
    ),
    (
        "lock",
        "use `perfsieve record -g -e 'lock:*'`, then `perfsieve report -s symbol`",
    ),
    (
        "kvm",
        "use `perfsieve record -e 'kvm:*'`, then `perfsieve report -s exit_reason`",
    ),
    (
        "kwork",
        "use `perfsieve record -e 'irq:*,workqueue:*'`, then `perfsieve script`",
    ),
    (
        "mem c2c",
        "use `perfsieve record -d -W -e cpu/mem-loads/pp`, then `perfsieve report --mem-mode`; \
         `-s dcacheline,snoop` shows the contended lines",
    ),
    ("ftrace", "use `perfsieve trace -e kprobe:FUNCTION`"),
    ("daemon", "use `perfsieve serve --config FILE`"),
    (
        "data",
        "use `perfsieve script --json` or `perfsieve export`",
    ),
    (
        "inject",
        "`perfsieve record` writes build ids itself, and `perfsieve report` reads what `perf \
         inject` writes",
    ),
    (
        "archive buildid-cache",
        "`perfsieve record --buildid-dir DIR` fills a cache; copy it, and read with `perfsieve \
         report --buildid-dir DIR`",
    ),
    ("buildid-list", "use `perfsieve report --header-only`"),
    (
        "config",
        "`perfsieve serve --config FILE` reads a file; the other commands take only flags",
    ),
    (
        "iostat",
        "count the uncore events of `perfsieve list pmu` with `perfsieve stat -a -e EVENTS`",
    ),
    (
        "kallsyms",
        "search /proc/kallsyms, or use `perfsieve list 'kprobe:PATTERN'`",
    ),
    ("check test", "use `perfsieve doctor`"),
    (
        "bench",
        "run it under perfsieve, as in `perfsieve stat -- perf bench sched pipe`",
    ),
    ("version", "use `perfsieve --version`"),
];

/// A command, the words after it that are valid here but mean something else, and what to type.
pub const MODES: &[(&str, &str, &str)] = &[
    (
        "stat",
        "record report",
        "counts are kept as text, with `perfsieve stat -j -o FILE`",
    ),
    ("trace", "record", "use `perfsieve record -e 'syscalls:*'`"),
    (
        "trace",
        "-i",
        "here -i is --no-inherit; read a file with `perfsieve script -i FILE`",
    ),
];

/// Commands, their flags, and what becomes of those. A row takes fewer lines than rustfmt gives it.
#[rustfmt::skip]
pub const FLAGS: &[(&str, &str, PerfFlagHandling)] = &[
    // What happens anyway.
    ("record", "-T --timestamp -P --period --sample-cpu --sample-identifier", Accept),
    ("trace", "-T --time --comm --sort-events --libtraceevent_print -f --force", Accept),
    ("script", "-a --all-cpus", Accept),
    ("report script annotate", "--demangle", Accept),
    ("report", "--no-branch-stack", Accept),
    ("annotate", "--stdio2 --skip-missing", Accept),
    ("stat", "--scale", Accept),
    ("list", "-d --desc --no-desc -v --long-desc", Accept),
    ("top", "--tui --children --source --force", Accept),
    // Other names.
    ("report script annotate top", "-k", Alias("vmlinux")),
    ("trace", "--expr", Alias("event")),
    ("list", "-j", Alias("json")),
    // Recording.
    ("record", "--phys-data --data-page-size --code-page-size --data-mmap --sample-mem-info \
               --transaction",
        Advise("-d records virtual addresses, data sources and the mappings of data, and -W \
                weights")),
    ("record", "-I --intr-regs --user-regs",
        Advise("registers are recorded only for unwinding, with --call-graph dwarf")),
    ("record", "-S --snapshot --aux-sample",
        Advise("hardware traces are not recorded; for snapshots of other events use --overwrite")),
    ("record", "-n --no-samples -s --stat --running-time", Advise("count with `perfsieve stat`")),
    ("record top", "-r --realtime", Advise("start it as `chrt -f PRIORITY perfsieve record`")),
    ("record trace top", "-u --uid",
        Advise("choose that user's tasks with -p PIDS or -G user.slice/user-UID.slice")),
    ("record stat", "--all-user", Advise("give the events the modifier :u, as in `-e cycles:u`")),
    ("record stat", "--all-kernel", Advise("give the events the modifier :k, as in `-e cycles:k`")),
    ("record stat", "--group",
        Advise("write a group in braces, as in `-e '{cycles,instructions}'`")),
    ("record", "--kernel-callchains --user-callchains", Advise("-g records both parts of a stack")),
    ("record", "--switch-events --latency",
        Advise("record switches with `-e sched:sched_switch`, and their stacks with -g")),
    ("record", "--off-cpu-thresh",
        Advise("in place of --off-cpu, use `-e span:offcpu --filter 'duration > 10ms' -g`")),
    ("record", "--switch-output-event", Advise("use `--overwrite --snapshot-on EVENT`")),
    ("record", "--timestamp-filename",
        Advise("name the file with -o; --switch-output gives dated names")),
    ("record", "--timestamp-boundary",
        Advise("leave it out; `perfsieve script -F time` shows the times")),
    ("record", "--threads --aio --affinity --mmap-flush",
        Advise("leave it out; -m sizes the rings, and --no-buffering empties them sooner")),
    ("record", "--per-thread",
        Advise("name threads with -t, or leave out children with --no-inherit")),
    ("record", "--exclude-perf",
        Advise("leave it out: the collector's own tasks are left out already")),
    ("record", "--buildid-all --buildid-mmap --kcore --vmlinux --debuginfod",
        Advise("leave it out: build ids are recorded unless -B is given, and symbols are found \
                by `perfsieve report`")),
    ("record", "--namespaces",
        Advise("--all-cgroups gives each sample its cgroup, container and pod")),
    ("record", "--synth --tail-synthesize --num-thread-synthesize",
        Advise("leave it out: running tasks are always described")),
    ("record trace", "--proc-map-timeout",
        Advise("leave it out: running tasks are always described")),
    ("record", "--strict-freq",
        Advise("leave it out; `-F max` takes the highest frequency that the kernel allows")),
    ("record", "--clang-opt --clang-path --setup-filter",
        Advise("no BPF of yours is loaded; --filter EXPR runs in the kernel")),
    // Tracing.
    ("trace", "-s -S --with-summary --errno-summary --bpf-summary --max-summary --summary-mode \
              --tool_stats",
        Advise("use `perfsieve syscalls -s`; here --summary FILE writes each event's count as JSON")),
    ("syscalls", "-S --with-summary --errno-summary --bpf-summary --summary-mode",
        Advise("-s prints a table by call, with its errors, instead of the calls")),
    ("syscalls", "-o --output", Advise("redirect standard output, or use `perfsieve record -e 'span:sys_*'`")),
    ("syscalls", "-f", Accept),
    ("trace", "-o --output", Advise("redirect standard output, or use `perfsieve record -o FILE`")),
    ("trace", "--input", Advise("use `perfsieve script -i FILE`")),
    ("trace", "--syscalls --no-syscalls", Advise("use `perfsieve syscalls`, or name events with -e")),
    ("trace", "--failure", Advise("use `perfsieve syscalls --failure`")),
    ("trace", "--duration", Advise("use `perfsieve syscalls --duration MS`")),
    ("trace", "--pf", Advise("use `-e page-faults -c 1`")),
    ("trace", "--sched", Advise("use `-e sched:sched_stat_runtime`")),
    ("trace", "--filter-pids", Advise("use `--filter 'common_pid != PID'`")),
    ("trace", "--max-events", Advise("pipe the output to `head -n N`")),
    ("trace", "--min-stack --kernel-syscall-graph", Advise("use -g, and --max-stack N")),
    ("trace", "--print-sample --show-cpu --force-btf --map-dump",
        Advise("choose the columns with --fields, or use --json")),
    ("trace report script", "--switch-on --switch-off --show-on-off-events",
        Advise("switch events while recording, with -D or --control; or read a part with \
                `perfsieve script --time START,STOP`")),
    // Watching.
    ("top", "-K --hide_kernel_symbols", Advise("give the event the modifier :u, as in `-e cycles:u`")),
    ("top", "-U --hide_user_symbols", Advise("press k, or give the event the modifier :k")),
    ("top", "--comms", Advise("use `--comm PATTERN`, or press t on a row")),
    ("top", "-f --count-filter", Advise("use --percent-limit")),
    ("top", "--sym-annotate", Advise("press a on the function")),
    ("top", "--group-sort-idx", Advise("press the event's number, from 0")),
    ("top", "-H --hierarchy", Advise("press s for other sort keys, and t or d to zoom")),
    ("top", "-b --branch-any -j --branch-filter --branch-history --stitch-lbr",
        Advise("use `perfsieve record -b`, then `perfsieve report -b --tui`")),
    ("top", "--fields -w --column-widths --percentage --ignore-callees --raw-trace",
        Advise("choose the columns with -s, -n and --show-total-period")),
    ("top", "--switch-on --switch-off --show-on-off-events",
        Advise("switch events with -D or --control")),
    ("top", "--overwrite --no-bpf-event --namespaces --all-cgroups --num-thread-synthesize \
            --proc-map-timeout --dump-symtab --demangle-kernel --ignore-vmlinux --objdump \
            --addr2line -M --disassembler-style --asm-raw --prefix --prefix-strip",
        Advise("leave it out")),
    // Counting.
    ("stat", "-g", Advise("write a group in braces, as in `-e '{cycles,instructions}'`")),
    ("stat", "-B --big-num", Advise("leave it out; for plain numbers use -x SEP or -j")),
    ("stat", "-M --metric-only --metric-no-group --metric-no-merge --metric-no-threshold \
             -T --transaction --smi-cost --iostat --record-tpebs \
             --tpebs-mode",
        Advise("name the events with -e; `perfsieve list` shows them, and -d adds those of the \
                caches")),
    ("stat", "--per-die --per-node --per-cache --per-cluster \
             --percore-show-thread",
        Advise("use -A, --per-core or --per-socket; -C chooses CPUs")),
    ("stat", "--for-each-cgroup", Advise("run one `perfsieve stat -G CGROUP` for each")),
    ("stat", "--no-merge --hybrid-merge --pmu-filter",
        Advise("name an event with its PMU, as in `-e cpu_core/cycles/`")),
    ("stat", "--cputype", Advise("name an event with its PMU, as in `-e cpu_core/cycles/`")),
    ("stat", "-S --sync --pre --post",
        Advise("run those commands before and after `perfsieve stat`")),
    ("stat", "--log-fd", Advise("use `-o /dev/fd/N`")),
    ("stat", "--quiet", Advise("use `-o /dev/null`")),
    ("stat", "--summary --no-csv-summary --interval-clear",
        Advise("-I prints intervals alone; leave -I out for the totals")),
    ("stat", "--table",
        Advise("-r prints the means; for each run, repeat `perfsieve stat --append -o FILE`")),
    ("stat", "--affinity", Advise("leave it out")),
    // Reading.
    ("report script annotate", "-D --dump-raw-trace",
        Advise("use `perfsieve script --show-task-events --show-mmap-events \
                --show-lost-events`, with --json for every field; `perf script -D` reads our \
                files too")),
    ("script", "--dump-unsorted-raw-trace -d --debug-mode --show-round-events --show-bpf-events \
               --show-cgroup-events --show-namespace-events --show-text-poke-events",
        Advise("--show-task-events, --show-mmap-events, --show-lost-events and \
                --show-switch-events show the records that are read")),
    ("report script annotate", "-v --verbose",
        Advise("leave it out: missing symbols and damage are always reported")),
    ("report annotate", "-q --quiet", Advise("use --json for output that a program reads")),
    ("annotate", "--tui", Advise("use `perfsieve report --tui`, and press a on the function")),
    ("report annotate", "--gtk",
        Advise("use `perfsieve report --tui`, or `perfsieve export --format flamegraph -o FILE`")),
    ("report script", "-I --show-info", Advise("use --header")),
    ("script", "--header-only", Advise("use `perfsieve report --header-only`")),
    ("report script annotate", "--itrace",
        Advise("hardware traces are not decoded; `perf inject --itrace` turns them into \
                samples, which are read here")),
    ("script", "--call-trace --call-ret-trace --insn-trace --xed --graph-function --max-blocks",
        Advise("hardware traces are not decoded; `perf inject --itrace` turns them into \
                samples, which are read here")),
    ("report script", "--stitch-lbr",
        Advise("LBR call stacks end at the depth that the CPU keeps; for deeper ones use \
                --call-graph dwarf")),
    ("report", "--branch-history --total-cycles",
        Advise("use `-b -s addr_from,addr_to,cycles`, or `perfsieve script -F brstacksym`")),
    ("report script annotate", "--demangle-kernel --addr2line --addr2line-style --unwind-style",
        Advise("leave it out: names, lines and stacks are resolved by perfsieve itself")),
    ("report annotate", "-m --modules --ignore-vmlinux",
        Advise("kernel names come from kallsyms; see --kallsyms FILE and --vmlinux FILE")),
    ("script", "--show-kernel-path --guest-code --guestkallsyms --guestmodules --guestmount \
               --guestvmlinux",
        Advise("only the recording machine's kernel is named; see --kallsyms FILE and --vmlinux \
                FILE")),
    ("report annotate", "--objdump -M --disassembler-style --asm-raw",
        Advise("leave it out; `perfsieve annotate` has one style, and --json")),
    ("report annotate", "--prefix --prefix-strip", Advise("use `perfsieve annotate --symfs DIR`")),
    ("report script", "--full-source-path",
        Advise("use `perfsieve script --json -F +ip,+srcline`")),
    ("report", "--source --percent-type", Advise("use `perfsieve annotate`")),
    ("report", "-t --field-separator -w --column-widths --pretty",
        Advise("choose the columns with -F, or use --json")),
    ("report", "-T --threads --tasks",
        Advise("use `-s pid`, or `perfsieve script --show-task-events`")),
    ("report", "--mmaps", Advise("use `perfsieve script --show-mmap-events`")),
    ("report", "--stats", Advise("use `-n -s comm` for the numbers of samples")),
    ("report", "-p --parent -x --exclude-other --ignore-callees --show-ref-call-graph",
        Advise("use `--symbols NAME` with `-g caller` or `-g callee`")),
    ("report", "-H --hierarchy --group-sort-idx",
        Advise("sort by several keys, as in `-s comm,dso`")),
    ("report", "--symbol-filter", Advise("use `--symbols NAME`")),
    ("report", "--percentage",
        Advise("percentages are always shares of the whole; -C and --time narrow that")),
    ("report", "--socket-filter", Advise("use `-C CPUS`")),
    ("report", "--time-quantum --ns --samples --latency --parallelism",
        Advise("use `--time START,STOP`, or `perfsieve export --format timeline -o FILE`")),
    ("report", "--show-cpu-utilization",
        Advise("use `-s dso` to tell the kernel's share from the program's")),
    ("report", "--raw-trace", Advise("sort by the tracepoint's fields, as in `-s prev_comm`")),
    ("report", "--stdio-color", Advise("a terminal gets colours, unless NO_COLOR is set")),
    ("report annotate", "--skip-empty", Advise("leave it out")),
    ("report", "--disable-order", Advise("leave it out: records are always read in time order")),
    ("script", "-s --script -g --gen-script -l --list -L --Latency --dlfilter --dlarg \
               --list-dlfilters",
        Advise("pipe `perfsieve script --json` to your program")),
    ("script", "-S --symbols --dsos --addr-range --stop-bt",
        Advise("filter the lines of `perfsieve script --json`, or use `perfsieve report \
                --symbols NAMES --dsos NAMES`")),
    ("script", "--per-event-dump",
        Advise("split the lines of `perfsieve script --json` by their event")),
    ("script", "--merge-callchains", Advise("leave it out")),
    ("annotate", "-C --cpu", Advise("record only those CPUs, with `perfsieve record -C CPUS`")),
    ("annotate", "-l --print-line -P --full-paths", Advise("use `perfsieve report -s srcline`")),
    ("annotate", "--data-type --code-with-type --type-stat --insn-stat",
        Advise("data types are not profiled; leave it out to see the instructions")),
    // Comparing.
    ("diff", "-f --force", Accept),
    ("diff", "-c --compute -F --formula -o --order -p --period -b --baseline-only --percentage \
             -t --field-separator -q --quiet",
        Advise("rows show the change of each share, largest first; --json has every figure")),
    ("diff", "-s --sort -d --dsos -C --comms -S --symbols --cpu --pid --tid",
        Advise("rows are functions, of all tasks; filter those of --json, or compare two of \
                `perfsieve report`")),
    ("diff", "--cycles-hist --stream", Advise("branches are not compared; `perf diff` reads our files too")),
    ("diff", "-v --verbose -D --dump-raw-trace -m --modules", Advise("leave it out")),
    // Listing.
    ("list", "--details --debug --deprecated",
        Advise("--fields shows an event's fields, and `perfsieve stat --dry-run -e EVENT` how \
                it is opened")),
    ("list", "--cputype --unit", Advise("use `perfsieve list pmu`")),
    ("list", "-o --output", Advise("redirect standard output")),
];
