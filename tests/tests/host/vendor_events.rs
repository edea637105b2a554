//! Vendor events, as `--dry-run` and `list` show them for the sysfs trees of CPUs that are not here.

use perfsieve_tests::{Output, Scratch, fixture};
use serde_json::Value;

/// A sysfs fixture, and `PERF_CPUID`.
type Machine = (&'static str, &'static str);

const SKYLAKE: Machine = ("intel-skylake-sp", "GenuineIntel-6-55-4");
const ICE_LAKE: Machine = ("intel-client", "GenuineIntel-6-6A-6");
const SAPPHIRE: Machine = ("intel-sapphire-rapids", "GenuineIntel-6-8F-4");
const ZEN_3: Machine = ("amd-zen", "AuthenticAMD-25-1-1");
const ZEN_4: Machine = ("amd-zen", "AuthenticAMD-25-11-1");
/// These are known by the `MIDR_EL1` in their trees.
const N1: Machine = ("arm-neoverse", "");
const BIG_LITTLE: Machine = ("arm-big-little", "");
const V2: Machine = ("arm-neoverse", "0x00000000410fd4f0");
const NEW_INTEL: Machine = ("intel-sapphire-rapids", "GenuineIntel-6-F0-1");

fn run_in(dir: &Scratch, (tree, cpuid): Machine, args: &str) -> Output {
    dir.sysfs(tree);
    let command = dir.perfsieve(args).args(["--json", "--sysfs", tree]);
    command.env("PERF_CPUID", cpuid).run()
}

fn run(machine: Machine, args: &str) -> Output {
    let dir = Scratch::new();
    std::os::unix::fs::symlink(fixture("events"), dir.path("events")).unwrap();
    run_in(&dir, machine, args)
}

/// The groups of a plan, with one field of each event.
fn groups(plan: &Output, field: &str) -> Value {
    let plan = plan.json();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let fields = |group| Value::from_iter(list(&group).iter().map(|event| event[field].clone()));
    list(&plan["groups"]).into_iter().map(fields).collect()
}

/// One field of each event that `stat` plans.
fn planned(machine: Machine, args: &str, field: &str) -> Vec<Value> {
    let plan = run(machine, &format!("stat --dry-run {args}")).ok();
    let groups = groups(&plan, field);
    let groups = groups.as_array().unwrap().iter();
    groups
        .flat_map(|it| it.as_array().unwrap().clone())
        .collect()
}

fn listed(machine: Machine, args: &str) -> Vec<String> {
    let events = run(machine, &format!("list {args}")).ok().json();
    let name = |event: &Value| event["name"].as_str().unwrap().to_owned();
    events.as_array().unwrap().iter().map(name).collect()
}

/// Each `config` and `config1` is what perf 7.2 opens. `cargo xtask events compare` checks all the others.
#[test]
fn a_sample_of_each_cpu_is_encoded_as_perf_encodes_it() {
    type Encoding = (&'static str, u64, u64);
    #[rustfmt::skip]
    let samples: [(Machine, &[Encoding]); 7] = [
        (SKYLAKE, &[
            ("l1d.replacement", 0x151, 0),
            ("inst_retired.any", 0xc0, 0),
            ("cpu_clk_unhalted.thread_any", 0x20_003c, 0),
            ("cycle_activity.stalls_total", 0x400_04a3, 0),
            ("frontend_retired.latency_ge_16", 0x1c6, 0x40_1006),
        ]),
        (ICE_LAKE, &[
            ("mem_load_retired.l3_miss", 0x20d1, 0),
            ("mem_load_misc_retired.uc", 0x4d4, 0),
            ("topdown.backend_bound_slots", 0x2a4, 0),
            ("ocr.demand_data_rd.l3_miss", 0x1b7, 0x3f_bfc0_0001),
        ]),
        (SAPPHIRE, &[
            ("L1D.REPLACEMENT", 0x151, 0),
            ("cpu_clk_unhalted.thread", 0x3c, 0),
            ("exe.amx_busy", 0x2b7, 0),
            ("l2_rqsts.miss", 0x3f24, 0),
            ("rs.empty_count", 0x184_07a5, 0),
            ("mem_trans_retired.load_latency_gt_128", 0x1cd, 128),
            ("ocr.demand_data_rd.l3_hit.snoop_hitm", 0x12a, 0x10_003c_0001),
        ]),
        (ZEN_3, &[
            ("ls_dispatch.ld_dispatch", 0x129, 0),
            ("ex_ret_brn_misp", 0xc3, 0),
            ("ex_ret_fused_instr", 0x1_0000_00d0, 0),
        ]),
        (ZEN_4, &[
            ("ls_dispatch.store_dispatch", 0x229, 0),
            ("ex_ret_instr", 0xc0, 0),
            ("de_no_dispatch_per_slot.smt_contention", 0x1_0000_60a0, 0),
        ]),
        (N1, &[("l1d_cache_refill_rd", 0x42, 0), ("ld_spec", 0x70, 0)]),
        (V2, &[("sve_inst_spec", 0x8006, 0), ("stall_slot_backend", 0x3d, 0)]),
    ];
    for (machine, events) in samples {
        let names = Vec::from_iter(events.iter().map(|event| event.0)).join(",");
        let plan = run(machine, &format!("stat --dry-run -e {names}")).ok();
        let (configs, extras) = (groups(&plan, "config"), groups(&plan, "config1"));
        for (index, &(name, config, config1)) in events.iter().enumerate() {
            assert_eq!(
                [&configs[index][0], &extras[index][0]],
                [config, config1],
                "{name} on {machine:?}"
            );
        }
    }
}

#[test]
fn a_name_takes_terms_and_modifiers_and_joins_groups() {
    let events = "{l1d.replacement/period=7/u,cpu/l1d.replacement,cmask=2,period=9/,cycles}:S";
    let plan = run(SAPPHIRE, &format!("record -a --dry-run -e {events}")).ok();
    assert_eq!(groups(&plan, "config").to_string(), "[[337,33554769,0]]");
    assert_eq!(groups(&plan, "period").to_string(), "[[7,9,0]]");
    // Each kind of core has its own table, and only the Cortex-A72 has one.
    assert_eq!(planned(BIG_LITTLE, "-e ld_spec", "type"), [9]);
}

#[test]
fn wildcards_and_exclusions_choose_events() {
    let names = |args| planned(ZEN_3, args, "name");
    assert_eq!(
        names("-e ls_dispatch.*:u --exclude ls_dispatch.ld_st_dispatch"),
        ["ls_dispatch.ld_dispatch:u", "ls_dispatch.store_dispatch:u"]
    );
    assert_eq!(names("-e ex_div_*,!*busy"), ["ex_div_count"]);
    let events = "{cycles,ex_div_*/period=5/} --exclude ex_div_busy";
    let plan = run(ZEN_3, &format!("record -a --dry-run -e {events}")).ok();
    assert_eq!(
        groups(&plan, "name").to_string(),
        r#"[["cycles","ex_div_count/period=5/"]]"#
    );
    let plan = run(ZEN_3, "record -a --dry-run -e ex_div_*").ok();
    assert_eq!(groups(&plan, "config").to_string(), "[[211],[212]]");
    run(ZEN_3, "stat --dry-run -e ex_div_*/name=x/")
        .exited(1)
        .says("a wildcard cannot take name=");
}

#[test]
fn a_pattern_that_resolves_without_them_gains_none() {
    let vendor = listed(SAPPHIRE, "vendor");
    assert!(vendor.iter().any(|name| name.contains("switch")));
    for pattern in ["*switch*", "switch", "pmu", "*"] {
        let found = listed(SAPPHIRE, pattern);
        assert!(!found.is_empty() && found.iter().all(|name| !vendor.contains(name)));
    }
    let counted = planned(SAPPHIRE, "-e *switch*", "type");
    assert!(!counted.is_empty() && counted.iter().all(|kind| kind == 2));
    // sysfs has this on both kinds of core, and the vendor's table on one.
    assert_eq!(planned(BIG_LITTLE, "-e l1d_cache_refill", "type"), [8, 9]);
}

#[test]
fn list_shows_them_with_their_terms() {
    assert!(listed(SAPPHIRE, "").contains(&"l1d.replacement".to_owned()));
    assert_eq!(listed(SAPPHIRE, "d.replacem"), ["l1d.replacement"]);
    let event = &run(SAPPHIRE, "list l1d.*").ok().json()[0];
    assert_eq!(event["terms"], "event=0x51,umask=0x1");
    assert!(event["description"].as_str().unwrap().contains("L1"));
    // It is a copy of another event, with another unit mask.
    let event = &run(ZEN_4, "list de_src_op_disp.a*").ok().json()[0];
    assert_eq!(event["description"], "Ops dispatched from any source");
}

#[test]
fn an_event_that_the_cpu_lacks_is_an_error_that_names_it() {
    let zen = "no such event for this CPU, AMD Zen 3 (AuthenticAMD-25-1-1)";
    for (machine, event, message) in [
        (ZEN_3, "l1d.replacement", zen),
        (ZEN_3, "l1d.replacement/period=5/", zen),
        (ZEN_3, "cpu/l1d.replacement/", zen),
        (ZEN_3, "l1d.*", zen),
        (ZEN_3, "ex_ret_ucode_ops", zen),
        (SAPPHIRE, "l1d.replacment", "did you mean l1d.replacement?"),
        (ZEN_3, "ex_ret_instrs", "did you mean ex_ret_instr"),
        (
            NEW_INTEL,
            "l1d.replacement",
            "CPU, GenuineIntel-6-F0-1; give --event-dir",
        ),
        (
            ("intel-hybrid", SAPPHIRE.1),
            "frontend_retired.dsb_miss",
            "needs the field 'frontend'",
        ),
    ] {
        for command in ["stat", "record -a"] {
            run(machine, &format!("{command} --dry-run -e {event}"))
                .exited(1)
                .says(message);
        }
    }
    let dir = Scratch::new();
    dir.write("sys/devices/system/cpu/online", "0");
    dir.write("sys/bus/event_source/devices/software/type", "1");
    dir.write(
        "proc/cpuinfo",
        "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\nmodel name\t: Xeon\nstepping\t: 8\n",
    );
    dir.perfsieve("stat --dry-run --sysfs sys --procfs proc -e l1d.replacement")
        .env("PERF_CPUID", "")
        .fails(1)
        .says("Intel Sapphire Rapids (GenuineIntel-6-8F-8), has no hardware PMU");
}

#[test]
fn event_dir_reads_intels_and_perfs_layouts() {
    let configs = |machine, directory, events| {
        let args = format!("--event-dir events/{directory} -e {events}");
        planned(machine, &args, "config")
    };
    let events = "inst_retired.any,demo.plain,demo.stalls,demo.offcore";
    for directory in ["intel", "intel/NEW/events"] {
        assert_eq!(
            configs(NEW_INTEL, directory, events),
            [0xc0, 0x3412, 0xa84_0112, 0x12a]
        );
    }
    let offcore = "--event-dir events/intel -e demo.offcore";
    assert_eq!(planned(NEW_INTEL, offcore, "config1"), [0x10001]);
    let hybrid = ("intel-hybrid", "GenuineIntel-6-F1-0");
    for directory in ["intel", "perf-x86"] {
        assert_eq!(configs(hybrid, directory, "demo.plain"), [0x3412, 0x7856]);
    }
    let zen = ("amd-zen", "AuthenticAMD-27-21-0");
    assert_eq!(configs(zen, "perf-x86", "demo.*"), [0x1_0000_1ea0_u64]);
    run(zen, "stat --dry-run --event-dir events/perf-x86 -e demo.l3")
        .exited(1)
        .says("an event of the unit L3PMC");
    for directory in ["perf-arm64", "perf-arm64/arm/newcore"] {
        assert_eq!(configs(N1, directory, "demo_*,ld_spec"), [0x4001, 0x70]);
    }
}

#[test]
fn a_file_replaces_a_built_in_event_and_may_have_crlf_and_a_bom() {
    let dir = Scratch::new();
    let text = "\u{feff}\r\n[{\"EventName\": \"L1D.REPLACEMENT\",\r\n\"EventCode\": 7}]\r\n";
    dir.write("own/cache.json", text);
    let args = "stat --dry-run --event-dir own -e l1d.replacement";
    let plan = run_in(&dir, SAPPHIRE, args).ok();
    assert_eq!(groups(&plan, "config").to_string(), "[[7]]");
}

#[test]
fn a_bad_file_gets_its_name_and_line() {
    let good = r#"[{"EventName": "A.B", "EventCode": "0x1"}]"#;
    for (file, text, message) in [
        ("x.json", "[\n{\"EventName\": \"A\",\n]", "own/x.json:3: "),
        (
            "x.json",
            "[{\n\"EventName\": \"A\",\n\"UMask\": \"0xzz\",\n\"EventCode\": \"1\"}]",
            "own/x.json:3: invalid value: string \"0xzz\"",
        ),
        (
            "x.json",
            "[\n{\"EventName\": \"A\"}]",
            "own/x.json:2: A: it has no",
        ),
        (
            "x.json",
            "[\n{\"EventName\": \"A\", \"EventCode\": 1, \"Umask\": 2}]",
            "own/x.json:2: A: write \"Umask\" as \"UMask\"",
        ),
        (
            "x.json",
            "[\n\n{\"ArchStdEvent\": \"A\"}]",
            "own/x.json:3: A: no file defines it",
        ),
        (
            "x.json",
            &good.replace("0x1", "0x2"),
            "own/x.json:1: A.B: own/a.json gives it another code",
        ),
        (
            "mapfile.csv",
            "\nGenuineIntel-6-8F,v1\n",
            "own/mapfile.csv:2: expected",
        ),
        (
            "mapfile.csv",
            "Genuine(,v1,a.json,core\n",
            "own/mapfile.csv:1: ",
        ),
        (
            "mapfile.csv",
            "GenuineIntel-6-8F,v1,b.json,core\n",
            "own/mapfile.csv:1: there is no own/b.json",
        ),
    ] {
        let dir = Scratch::new();
        dir.write("own/a.json", good);
        dir.write(&format!("own/{file}"), text);
        run_in(&dir, SAPPHIRE, "stat --dry-run --event-dir own -e cycles")
            .exited(1)
            .says(message);
    }
    run(SAPPHIRE, "list --event-dir events")
        .exited(1)
        .says("no *.json");
    run(SAPPHIRE, "list --event-dir absent")
        .exited(1)
        .says("absent");
}

#[test]
fn two_names_do_not_make_one_counter() {
    run(
        SAPPHIRE,
        "stat --dry-run -e cpu/l1d.replacement,l2_rqsts.miss/",
    )
    .exited(1)
    .says("write cpu/l1d.replacement/,cpu/l2_rqsts.miss/");
}

#[test]
fn an_empty_list_says_why() {
    let list = run(NEW_INTEL, "list vendor").ok();
    assert_eq!(list.json().to_string(), "[]");
    list.says("no events are built in for this CPU");
}

#[test]
fn precise_samples_on_amd_do_not_exclude_guests() {
    let (exclude_guest, precise) = (1 << 20, |level: u64| level << 15);
    for (event, wanted) in [
        ("cycles", exclude_guest),
        ("cycles:p", precise(1)),
        ("cycles:P", precise(2)),
        ("cycles:pH", precise(1) | exclude_guest),
    ] {
        let plan = run(ZEN_4, &format!("record -a --dry-run -e {event}")).ok();
        let flags = groups(&plan, "flags")[0][0].as_u64().unwrap();
        assert_eq!(flags & (exclude_guest | precise(3)), wanted, "{event}");
    }
}

#[test]
fn topdown_counts_what_each_pmu_has() {
    let metrics = [
        0x400, 0x8000, 0x8100, 0x8200, 0x8300, 0x8400, 0x8500, 0x8600, 0x8700,
    ];
    let configs = |machine, args| planned(machine, args, "config");
    assert_eq!(configs(SAPPHIRE, "--topdown"), metrics);
    assert_eq!(configs(SAPPHIRE, "--topdown --td-level 1"), metrics[..5]);
    assert_eq!(configs(ICE_LAKE, "--topdown"), metrics[..5]);
    assert_eq!(configs(("intel-hybrid", ""), "--topdown"), metrics[..5]);
    assert_eq!(
        configs(SKYLAKE, "--topdown -a --per-core"),
        [0x20_003c, 0x2c2, 0x10e, 0x120_030d, 0x19c]
    );
    assert_eq!(
        configs(ZEN_4, "--topdown -e cycles"),
        [0, 0x76, 0xc1, 0x7aa, 0x1_0000_01a0_u64, 0x1_0000_1ea0]
    );
    for (machine, args, message) in [
        (ICE_LAKE, "--td-level 2", "has only level 1"),
        (ZEN_4, "--td-level 2", "perfsieve has only level 1"),
        (SKYLAKE, "-p 1", "only for whole cores"),
        (
            ZEN_3,
            "",
            "AMD Zen 3 (AuthenticAMD-25-1-1), has no events for --topdown",
        ),
    ] {
        run(machine, &format!("stat --dry-run --topdown {args}"))
            .exited(1)
            .says(message);
    }
}

#[test]
fn topdown_of_whole_cores_takes_no_half_of_one() {
    let stat = |cpus| {
        let dir = Scratch::new();
        for cpu in [0, 2] {
            let topology = format!("{}/devices/system/cpu/cpu{cpu}/topology", SKYLAKE.0);
            dir.write(&format!("{topology}/thread_siblings_list"), "0,2");
        }
        run_in(
            &dir,
            SKYLAKE,
            &format!("stat --dry-run --topdown -C {cpus}"),
        )
    };
    stat("0").exited(1).says("whole cores; add 2 to -C");
    stat("0,2").ok();
}
