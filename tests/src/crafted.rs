//! Recordings with what only a real PMU gives: branch stacks, LBR call stacks and data sources.
//!
//! All are of one process, `app`. Read them with [`CRAFTED_SYMBOLS`].

use crate::Scratch;

/// The flags under which the kernel's functions and the JIT's have names.
pub const CRAFTED_SYMBOLS: &str = "--kallsyms kallsyms --symfs root";

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const KALLSYMS: &str = "ffffffff81000000 T _text\nffffffff81000100 T schedule\n\
    ffffffff81000200 T pick_task\nffffffff81000300 T _etext\n";
/// A program whose file is missing, generated code, the heap, and a file of data.
const MAPPINGS: [(u64, i32, &str); 4] = [
    (0x40_0000, libc::PROT_EXEC, "/missing/app"),
    (0x50_0000, libc::PROT_EXEC, "//anon"),
    (0x60_0000, libc::PROT_WRITE, "[heap]"),
    (0x70_0000, libc::PROT_READ, "/missing/table.db"),
];
const PERF_MAP: &str = "500100 100 main\n500200 100 outer\n500300 100 inner\n";

const PID: u64 = 7 << 32 | 7;
const KERNEL_FRAMES: u64 = -128i64 as u64;
const USER_FRAMES: u64 = -512i64 as u64;

const ADDR: u64 = 1 << 3;
const CALLCHAIN: u64 = 1 << 5;
const BRANCH_STACK: u64 = 1 << 11;
const DATA_SRC: u64 = 1 << 15;
const WEIGHT_STRUCT: u64 = 1 << 24;

/// A sample's address, and its words after the time.
type CraftedSample = (u64, Vec<u64>);

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, in_kernel: bool, words: &[u64], text: &str) -> Vec<u8> {
    let mut body = [&bytes(words), text.as_bytes()].concat();
    body.resize(
        (body.len() + usize::from(!text.is_empty())).next_multiple_of(8),
        0,
    );
    let misc = if in_kernel { 1 } else { 2 };
    [
        bytes(&[kind | misc << 32 | (8 + body.len() as u64) << 48]),
        body,
    ]
    .concat()
}

impl Scratch {
    /// Writes a recording of a raw event with the period 1000. Its samples have `fields` beside
    /// their address, task and time.
    fn craft(&self, file: &str, fields: u64, branch_filter: u64, samples: &[CraftedSample]) {
        let image = [u32::MAX.into(), KERNEL, 0x1000, KERNEL];
        let mut data = record(1, true, &image, "[kernel.kallsyms]_text");
        data.extend(record(3, false, &[PID], "app"));
        for (start, prot, path) in MAPPINGS {
            let words = [PID, start, 0x1_0000, 0, 0, 0, 0, prot as u64];
            data.extend(record(10, false, &words, path));
        }
        for (time, (ip, rest)) in (1_000_000_000..).zip(samples) {
            let words = [&[*ip, PID, time], &rest[..]].concat();
            data.extend(record(9, *ip >= KERNEL, &words, ""));
        }
        let mut attr = [0; 18];
        attr[..4].copy_from_slice(&[128 << 32 | 4, 0xc4, 1000, 0b111 | fields]);
        attr[9] = branch_filter;
        let header = [104, 144, 104, 144, 248, data.len() as u64, 0, 0, 0, 0, 0, 0];
        let parts = [b"PERFILE2".to_vec(), bytes(&header), bytes(&attr), data];
        self.write(file, parts.concat());
        self.write("kallsyms", KALLSYMS);
        self.write("root/tmp/perf-7.map", PERF_MAP);
    }

    /// Each stack is of `[from, to, flags]`. It has a hardware index and counters around it.
    pub fn craft_branches(&self, file: &str, stacks: &[&[[u64; 3]]]) {
        const ANY_WITH_EXTRAS: u64 = 1 << 3 | 1 << 17 | 1 << 19;
        let sample = |stack: &&[[u64; 3]]| {
            let (count, counters) = ([stack.len() as u64, 31], vec![0; stack.len()]);
            (
                0x40_0010,
                [&count, stack.as_flattened(), &counters].concat(),
            )
        };
        let samples: Vec<_> = stacks.iter().map(sample).collect();
        self.craft(file, BRANCH_STACK, ANY_WITH_EXTRAS, &samples);
    }

    /// `main` calls `outer`, which calls `inner`. The samples are in `inner`; in `schedule` under
    /// it; in `main`; and in a kernel thread. The frame pointers lead to nonsense.
    pub fn craft_lbr_stacks(&self, file: &str) {
        const USER_CALL_STACK: u64 = 1 | 1 << 11;
        let (schedule, nonsense) = (KERNEL + 0x104, 0x999);
        let calls = [2, 0x50_0220, 0x50_0300, 0, 0x50_0110, 0x50_0200, 0];
        let sample =
            |chain: &[u64], lbr: &[u64]| (chain[1], [&[chain.len() as u64], chain, lbr].concat());
        let samples = [
            sample(&[USER_FRAMES, 0x50_0330, nonsense], &calls),
            sample(&[KERNEL_FRAMES, schedule, USER_FRAMES, 0x50_0340], &calls),
            sample(&[USER_FRAMES, 0x50_0104, nonsense], &[0]),
            sample(&[KERNEL_FRAMES, schedule], &calls),
        ];
        self.craft(file, CALLCHAIN | BRANCH_STACK, USER_CALL_STACK, &samples);
    }

    /// Each access is `[address, weight, data source]`.
    pub fn craft_accesses(&self, file: &str, accesses: &[[u64; 3]]) {
        let samples: Vec<_> = accesses.iter().map(|it| (0x40_0010, it.to_vec())).collect();
        self.craft(file, ADDR | WEIGHT_STRUCT | DATA_SRC, 0, &samples);
    }
}
