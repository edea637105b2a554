//! Branch stacks and memory accesses, as the newest perf records and shows them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use perfsieve_tests::{CRAFTED_SYMBOLS, Scratch};

use crate::readers::newest_perf;

const KERNEL: &str = "[kernel.kallsyms]";

/// The bit of `sample_type` that a command needs, and the command.
const COMMANDS: [(&str, &str); 13] = [
    ("BRANCH_STACK", "script -F brstack"),
    ("BRANCH_STACK", "script -F brstack,dso"),
    ("BRANCH_STACK", "script -F brstacksym"),
    ("BRANCH_STACK", "script -G -F ip,brstack"),
    ("BRANCH_STACK", "report -b"),
    ("BRANCH_STACK", "report -b -s dso_from,dso_to,in_tx,abort"),
    (
        "BRANCH_STACK",
        "report -b -s symbol_from,symbol_to,mispredict",
    ),
    ("ADDR", "script -F addr"),
    ("DATA_SRC", "script -F data_src"),
    ("WEIGHT", "script -F weight"),
    (
        "WEIGHT_STRUCT",
        "script -F addr,data_src,weight,ins_lat,retire_lat",
    ),
    ("WEIGHT", "report --mem-mode"),
    (
        "WEIGHT",
        "report --mem-mode -s local_weight,mem,snoop,tlb,locked",
    ),
];

/// A row's cells, without the differences that `docs/branches-and-memory.md` lists.
fn comparable(cells: &[&str]) -> String {
    let mut cells = cells.to_vec();
    for at in 0..cells.len() {
        match cells[at..] {
            ["[H]", "0000000000000000", ..] => {
                (cells[at], cells[at + 1]) = ("[.]", "0x0000000000000000")
            }
            // The data of a program, which the kernel accessed.
            [
                KERNEL,
                "[.]",
                _,
                _,
                "None" | "N/A" | "Hit" | "HitM" | "Miss",
                ..,
            ] => {
                (cells[at + 1], cells[at + 2], cells[at + 3]) = ("[k]", "0x", "[unknown]");
            }
            ["[k]" | "[H]", name, ..] if name.starts_with("0x") => {
                (cells[at], cells[at + 1]) = ("[k]", "0x")
            }
            _ => {}
        }
    }
    let unsigned = |cell: &str| match cell.parse::<i16>() {
        Ok(cycles) => (cycles as u16).to_string(),
        Err(_) => cell.into(),
    };
    Vec::from_iter(cells.into_iter().map(unsigned)).join(" ")
}

/// A report's percentages and counts by their rows' cells. perf can give one value several rows.
fn rows(report: &str) -> BTreeMap<String, (f64, u64)> {
    let mut rows = BTreeMap::<_, (f64, u64)>::new();
    let has_ipc = report.contains("[IPC Coverage]");
    let is_row = |line: &&str| line.trim_start().starts_with(|c: char| c.is_ascii_digit());
    for line in report.lines().filter(is_row) {
        let mut words: Vec<&str> = line.split_whitespace().collect();
        // Each has a last column that the other lacks.
        words.truncate(match words[..] {
            [.., _, "mispredicted)"] => words.len() - 2,
            [.., "-"] if has_ipc => words.len() - 1,
            _ if has_ipc => {
                words
                    .iter()
                    .rposition(|it| it.starts_with('['))
                    .expect(line)
                    - 1
            }
            _ => words.len(),
        });
        let row = rows.entry(comparable(&words[2..])).or_default();
        row.0 += words[0].trim_end_matches('%').parse::<f64>().expect(line);
        row.1 += words[1].parse::<u64>().expect(line);
    }
    rows
}

/// `(/lib/modules/…/ath.ko)` as `([ath])`, which is perf's name for a module with no build id.
fn with_short_modules(script: &str) -> String {
    let shorten = |piece: &str| match piece
        .strip_suffix(".ko)")
        .and_then(|it| it.rsplit_once('('))
    {
        Some((before, path)) => {
            let name = path.rsplit('/').next().unwrap().replace('-', "_");
            format!("{before}([{name}])")
        }
        None => piece.into(),
    };
    script.split_inclusive(')').map(shorten).collect()
}

/// The first difference in what `command` prints.
fn difference(dir: &Scratch, command: &str, file: &Path) -> Option<String> {
    let is_report = command.starts_with("report");
    let extra = if is_report { " --stdio -n -g none" } else { "" };
    let args = format!("{command}{extra} {CRAFTED_SYMBOLS} -i");
    let ours = dir.perfsieve(&args).arg(file).ok().stdout;
    // perf cuts names to their columns.
    let widths = is_report.then(|| format!("-w12,12{}", ",99".repeat(12)));
    let theirs = newest_perf(dir, &args).arg(file).args(widths).ok().stdout;
    assert!(!theirs.is_empty(), "perf {args} {file:?} prints nothing");
    let found = if is_report {
        let (ours, theirs) = (rows(&ours), rows(&theirs));
        assert!(!theirs.is_empty(), "perf {args} {file:?} has no rows");
        let differs = |key: &&String| match (ours.get(*key), theirs.get(*key)) {
            // Each percentage is rounded.
            (Some(a), Some(b)) => a.1 != b.1 || (a.0 - b.0).abs() > 0.011 * a.1 as f64,
            _ => true,
        };
        let show = |key: &String| format!("{key}: {:?}", [ours.get(key), theirs.get(key)]);
        let firsts = [&ours, &theirs].map(|rows| rows.keys().find(differs).map(show));
        firsts.into_iter().flatten().reduce(|a, b| a + "\n" + &b)
    } else {
        let [ours, theirs] = [ours, theirs].map(|text| with_short_modules(&text));
        // perf follows a sample that has a copy of the stack with an empty line.
        let [ours, theirs] =
            [&ours, &theirs].map(|it| Vec::from_iter(it.lines().filter(|it| !it.is_empty())));
        let pair = ours.iter().zip(&theirs).find(|(a, b)| a != b);
        let (a, b) = pair.unwrap_or((&"", &"other lines"));
        (ours != theirs).then(|| format!("ours {a}\nperf {b}"))
    };
    found.map(|found| format!("{command} -i {file:?}\n{found}"))
}

/// A made-up function, or later a variable, on every page of a kernel. Both readers move them to where it was loaded.
fn write_kallsyms(dir: &Scratch) {
    const START: u64 = 0xffff_ffff_8100_0000;
    let pages = (1..0x4000).map(|page| {
        let kind = if page < 0x1800 { 'T' } else { 'D' };
        format!("{:x} {kind} page{page}\n", START + (page << 12) - 0xf00)
    });
    let start = format!("{START:x} T _text\n{START:x} T _stext\n");
    dir.write("kallsyms", start + &String::from_iter(pages));
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => (entries.flat_map(|it| files_under(&it.unwrap().path()))).collect(),
        Err(_) => vec![path.into()],
    }
}

fn craft(dir: &Scratch) {
    let kernel = 0xffff_ffff_8100_0110;
    // Every flag, type and kind of speculation. perf's report has no stable word for a branch
    // that is neither predicted nor mispredicted.
    let types = (0..15)
        .map(|it| it << 20)
        .chain((0..8).map(|it| 15 << 20 | it << 26));
    let flags = (2..36).map(|bit| 1 << bit).chain(types).chain([3 << 24]);
    let branches: Vec<[u64; 3]> = (flags.zip(0..))
        .map(|(flags, n)| {
            [
                0x40_0020 + n % 3,
                kernel + n % 2 * 0x100,
                flags | (1 + n % 2),
            ]
        })
        .collect();
    dir.craft_branches("crafted/branches", &Vec::from_iter(branches.chunks(8)));
    // Every bit of a data source, and every level, near and remote.
    let levels = (0..16).flat_map(|level| [level << 33 | 1 << 6, level << 33 | 1 << 7 | 1 << 10]);
    let remote = (0..5).map(|hops| hops << 43 | 1 << 37 | 13 << 33 | 1 << 6);
    let sources = (0..48).map(|bit| 1 << bit).chain(levels).chain(remote);
    let accesses: Vec<[u64; 3]> = (sources.zip(0..))
        .map(|(source, n)| {
            [
                0x60_0000 + n % 2 * 0x10_0008,
                n << 48 | (2 * n) << 32 | n,
                source,
            ]
        })
        .collect();
    dir.craft_accesses("crafted/accesses", &accesses);
}

/// `cargo xtask test oracles --recordings DIR` adds the files under DIR.
#[test]
fn script_and_report_show_what_perf_shows() {
    let dir = Scratch::new();
    craft(&dir);
    write_kallsyms(&dir);
    let given = std::env::var_os("PERFSIEVE_RECORDINGS").map(PathBuf::from);
    let mut differences = Vec::new();
    for folder in given.into_iter().chain([dir.path("crafted")]) {
        let mut compared = 0;
        for file in files_under(&folder) {
            let attrs = dir.perfsieve("evlist -v -i").arg(&file).run().stdout;
            for (_, command) in COMMANDS.iter().filter(|(bit, _)| attrs.contains(bit)) {
                compared += 1;
                differences.extend(difference(&dir, command, &file));
            }
        }
        println!("compared {compared} outputs of the recordings in {folder:?}");
        assert!(compared > 0, "none has branches or memory accesses");
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

/// perf shows a sample in the kernel twice, in place of its innermost user frame.
#[test]
fn lbr_call_stacks_are_perfs() {
    let dir = Scratch::new();
    dir.craft_lbr_stacks("perf.data");
    let ours = dir.perfsieve("script -F ip").ok().stdout;
    let theirs = newest_perf(&dir, "script -F ip").ok().stdout;
    assert_eq!(ours.replace("          500340", "ffffffff81000104"), theirs);
}

/// The sets of bits in the first attribute of `perf record -vv` or `evlist -v`.
fn bits(dump: &str, field: &str) -> Vec<String> {
    const ALWAYS_OURS: [&str; 2] = ["CPU", "IDENTIFIER"];
    let mut words = dump
        .split([' ', ':', ',', '\n'])
        .filter(|word| !word.is_empty());
    let set = words.find(|&word| word == field).and_then(|_| words.next());
    let names = set.into_iter().flat_map(|set| set.split('|'));
    names
        .filter(|name| !ALWAYS_OURS.contains(name))
        .map(Into::into)
        .collect()
}

#[test]
fn data_addresses_and_weights_are_opened_as_perf_opens_them() {
    for flags in ["-d", "-W", "-T", "-d -W -g"] {
        let dir = Scratch::new();
        let args = format!("-N {flags} -e page-faults true");
        let theirs = newest_perf(&dir, &format!("record -vv {args}")).ok().stderr;
        dir.perfsieve(&format!("record {args}")).ok();
        let ours = newest_perf(&dir, "evlist -v").ok().prints("TIME").stdout;
        for field in ["sample_type", "mmap_data"] {
            assert_eq!(bits(&ours, field), bits(&theirs, field), "{flags}");
        }
    }
}

/// The kernel refuses them for a software event, so it is perf's first try that counts.
#[test]
fn branch_stacks_are_opened_as_perf_opens_them() {
    const NAMES: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND \
        CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
    let filters = "any_call,u any_ret,k ind_call,hv abort_tx,in_tx no_tx,cond stack,u,no_flags \
        ind_jmp,no_cycles call,save_type ANY,hw_index,priv any,counter";
    let others = ["-b", "-b -g", "--call-graph lbr", "-b --call-graph lbr"];
    let filters = filters.split(' ').map(|filter| format!("-j {filter}"));
    let dir = Scratch::new();
    for flags in filters.chain(others.map(Into::into)) {
        let args = format!("{flags} -e page-faults true");
        let theirs = newest_perf(&dir, &format!("record -vv {args}"))
            .run()
            .stderr;
        let plan = dir.perfsieve(&format!("record --dry-run --json {args}"));
        let event = &plan.ok().json()["groups"][0][0];
        let has = |field: &str, bit: usize| event[field].as_u64().unwrap() >> bit & 1 != 0;
        let names = NAMES.split(' ').enumerate();
        let ours = names.filter_map(|(bit, name)| has("branch_sample_type", bit).then_some(name));
        assert_eq!(
            Vec::from_iter(ours),
            bits(&theirs, "branch_sample_type"),
            "{flags}"
        );
        for (name, bit) in [("CALLCHAIN", 5), ("BRANCH_STACK", 11)] {
            let in_perfs = bits(&theirs, "sample_type").contains(&name.into());
            assert_eq!(has("sample_type", bit), in_perfs, "{name} under {flags}");
        }
    }
}
