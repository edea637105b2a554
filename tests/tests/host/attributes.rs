//! Our attributes against those that perf opens. `docs/events.md` lists the differences.

use std::collections::BTreeMap;

use perfsieve_tests::{Counts, Scratch};
use serde_json::Value;

/// Planned against an Intel CPU's sysfs. The kernel may refuse them, so only perf's first try counts.
const HARDWARE: &str = "cycles cpu-cycles instructions cache-references cache-misses branches
    branch-instructions branch-misses bus-cycles stalled-cycles-frontend idle-cycles-backend ref-cycles
    cycles:u cycles:k cycles:uk cycles:h cycles:I cycles:G cycles:H cycles:uG cycles:D cycles:e
    cycles:p cycles:pp cycles:ppp instructions:upp
    L1-dcache-loads L1-dcache-load-misses L1-dcache-stores L1-icache-load-misses LLC-loads
    LLC-store-misses LLC-prefetches dTLB-load-misses iTLB-loads branch-loads node-store-misses
    r1a8 r1a8:u rc0:kp
    cpu/event=0x3c/ cpu/event=0xa8,umask=0x1,cmask=0x1,inv/ cpu/event=0xc4,edge=1/u cpu/config=0x1234/
    cpu/config=0x1b7,config1=0x10001/ cpu/event=0xb7,umask=1,offcore_rsp=0x3f80400001/ cpu/mem-loads/
    cpu/mem-loads,ldlat=31/pp cpu/mem-stores/u cpu/instructions/ cpu/event=0xc0,name=retired/ cpu/r1a8/
    cpu/slots/ mem-stores";

const HARDWARE_SAMPLED: &str =
    "cycles/period=12345/ cycles/freq=500/ cpu/event=0x3c,period=100003/u
    instructions/period=9,call-graph=fp/ cycles:P";

/// Every kernel opens these, so each member of a group is compared.
const SOFTWARE: &str = "cpu-clock task-clock page-faults faults:u minor-faults major-faults cs
    context-switches:k cpu-migrations alignment-faults emulation-faults dummy software/config=2/
    mem:0x1000 mem:0x1000:w mem:0x1000/8:w mem:0x1000/1:rw mem:0x1000:x mem:0x1000/2:w:u
    {cs,faults} {cs,faults}:u {cs:k,faults}:u {cs,faults}:D {cs,faults}:e named{task-clock,cs,faults}
    {cs,faults}:W {sched:sched_switch,cs}";

const SOFTWARE_SAMPLED: &str = "cpu-clock/period=200000/ task-clock/freq=250/ cs/call-graph=fp/
    faults/call-graph=dwarf/ faults/call-graph=dwarf,stack-size=1024/ cs/no-inherit/
    {cpu-clock,faults}:S {faults/period=1/,cs/period=2/}:S {faults/period=1/,cs}:S
    {faults/period=7/,cs/freq=100/}:S {sched:sched_switch,faults}:S";

const FLAGS: [(&str, u32); 15] = [
    ("disabled", 0),
    ("inherit", 1),
    ("pinned", 2),
    ("exclusive", 3),
    ("exclude_user", 4),
    ("exclude_kernel", 5),
    ("exclude_hv", 6),
    ("exclude_idle", 7),
    ("freq", 10),
    ("enable_on_exec", 12),
    ("sample_id_all", 18),
    ("exclude_host", 19),
    ("exclude_guest", 20),
    ("exclude_callchain_kernel", 21),
    ("exclude_callchain_user", 22),
];
const SAMPLE_BITS: [(&str, u32); 8] = [
    ("IP", 0),
    ("TID", 1),
    ("TIME", 2),
    ("READ", 4),
    ("CALLCHAIN", 5),
    ("RAW", 10),
    ("REGS_USER", 12),
    ("STACK_USER", 13),
];
const READ_BITS: [(&str, u32); 5] = [
    ("TOTAL_TIME_ENABLED", 0),
    ("TOTAL_TIME_RUNNING", 1),
    ("ID", 2),
    ("GROUP", 3),
    ("LOST", 4),
];
/// Our key for each of perf's numbers.
const NUMBERS: [(&str, &str); 5] = [
    ("type", "type"),
    ("config", "config"),
    ("bp_type", "bp_type"),
    ("config1", "{ bp_addr, config1 }"),
    ("config2", "{ bp_len, config2 }"),
];
const PERIOD: &str = "{ sample_period, sample_freq }";

/// The fields that are not zero, by perf's names. Each bit of a set is a field of its own.
type Fields = BTreeMap<String, u64>;

fn ours(event: &Value) -> Fields {
    let number = |key: &str| event[key].as_u64().unwrap();
    let sets = [
        ("flags", &FLAGS[..]),
        ("sample_type", &SAMPLE_BITS),
        ("read_format", &READ_BITS),
    ];
    let bits = sets.into_iter().flat_map(|(key, bits)| {
        bits.iter()
            .map(move |&(name, bit)| (name, number(key) >> bit & 1))
    });
    let numbers = NUMBERS.map(|(key, name)| (name, number(key)));
    let others = [
        (PERIOD, number("period") + number("freq")),
        ("precise_ip", number("flags") >> 15 & 3),
    ];
    let all = bits
        .chain(numbers)
        .chain(others)
        .filter(|&(_, value)| value != 0);
    all.map(|(name, value)| (name.to_owned(), value)).collect()
}

fn perfs(dump: &str) -> Fields {
    let mut fields = Fields::new();
    for line in dump
        .lines()
        .skip(1)
        .take_while(|line| line.starts_with(' '))
    {
        let (name, value) = line.trim().rsplit_once(' ').unwrap();
        let number = value
            .strip_prefix("0x")
            .map_or(value.parse(), |hex| u64::from_str_radix(hex, 16));
        match (name.trim(), number) {
            (name, Ok(number)) => fields.extend([(name.to_owned(), number)]),
            ("sample_type", _) => fields.extend(
                value
                    .split('|')
                    .filter(|&bit| bit != "ID")
                    .map(|bit| (bit.to_owned(), 1)),
            ),
            _ => fields.extend(value.split('|').map(|bit| (bit.to_owned(), 1))),
        }
    }
    let bits = FLAGS
        .iter()
        .chain(&SAMPLE_BITS)
        .chain(&READ_BITS)
        .map(|&(name, _)| name);
    let compared: Vec<&str> = bits
        .chain(NUMBERS.map(|(_, name)| name))
        .chain([PERIOD, "precise_ip"])
        .collect();
    fields.retain(|name, _| compared.contains(&name.as_str()));
    fields
}

/// Returns a line for each string on which the two differ.
fn differences(command: &str, strings: &str, sysfs: &str) -> Vec<String> {
    let dir = Scratch::new();
    dir.sysfs("intel-client");
    let quiet = if command == "record" {
        "-B -N --no-bpf-event -o perf.data"
    } else {
        ""
    };
    let compare = |events: &str| {
        let plan = dir
            .perfsieve(&format!(
                "{command} --dry-run --json --sysfs {sysfs} -e {events} -- true"
            ))
            .ok()
            .json();
        let mut ours: Vec<Fields> = plan["groups"][0]
            .as_array()
            .unwrap()
            .iter()
            .map(ours)
            .collect();
        let perf = dir
            .perf(&format!("{command} -vv {quiet} -e {events} -- true"))
            .env("SYSFS_PATH", sysfs)
            .run();
        let dumps = perf.stderr.split("perf_event_attr:").skip(1);
        let mut theirs: Vec<Fields> = dumps.take(ours.len()).map(perfs).collect();
        for fields in ours.iter_mut().chain(&mut theirs) {
            if command == "record" && fields.contains_key("precise_ip") {
                fields.remove("CALLCHAIN");
            }
            if command == "record" && events.ends_with(":S") {
                fields.remove("inherit");
            }
        }
        (ours != theirs)
            .then(|| format!("{command} -e {events}\n  ours {ours:?}\n  perf {theirs:?}"))
    };
    strings.split_whitespace().filter_map(compare).collect()
}

#[test]
fn counters_have_perfs_attributes() {
    let found = [
        differences("stat", HARDWARE, "intel-client"),
        differences("stat", SOFTWARE, "/sys"),
    ]
    .concat();
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert!(
        HARDWARE
            .split_whitespace()
            .chain(SOFTWARE.split_whitespace())
            .count()
            >= 60
    );
}

#[test]
fn sampling_events_have_perfs_attributes() {
    let found = [
        differences(
            "record",
            &format!(
                "{HARDWARE_SAMPLED} cycles instructions:u cycles:pp r1a8 LLC-loads cpu/mem-loads/"
            ),
            "intel-client",
        ),
        differences("record", &format!("{SOFTWARE_SAMPLED} {SOFTWARE}"), "/sys"),
    ];
    assert!(
        found.iter().all(Vec::is_empty),
        "{}",
        found.concat().join("\n")
    );
}

#[test]
fn a_breakpoint_counts_and_samples_each_write() {
    let dir = Scratch::new();
    let event = "mem:0x10000000000/8:w:u";
    let args = format!("stat -x; -e {event} -- watched 1234");
    let (ours, theirs) = (dir.perfsieve(&args).ok(), dir.perf(&args).ok());
    assert_eq!([ours.counts()[0].1, theirs.counts()[0].1], [1234; 2]);
    dir.perfsieve(&format!("record --summary sum -e {event} -- watched 1234"))
        .ok();
    assert_eq!(dir.summary("sum").of(event), Counts::kept(1234));
    dir.perfsieve(&format!("record -d -e {event} -- watched 1234"))
        .ok();
    dir.perfsieve("report --mem-mode -F sample,symbol_daddr,dso_daddr")
        .ok()
        .prints("1234  [.] 0x0000010000000000  anon\n");
    dir.perfsieve("record -e mem:0x1001/8:w -- true")
        .fails(1)
        .says("cannot open mem:0x1001/8:w: this CPU cannot watch that");
    let many = ["mem:0x1000:w"; 17].join(",");
    dir.perfsieve(&format!("stat -e {many} -- true"))
        .fails(1)
        .says("breakpoint registers are in use");
}
