//! Which events `stat` counts.

use std::cell::RefCell;

use anyhow::{Result, bail, ensure};

use crate::attach::count_places::CountSplit;
use crate::host::pmu::{PerfSysctls, PmuKind, Pmus};
use crate::host::topology::missing_siblings;
use crate::options::StatOptions;
use crate::plan::counters::{self, CounterPlan, TopdownEvents};
use crate::plan::rule::normalize;
use crate::resolve::catalog::HostCatalog;
use crate::resolve::sampling::log_warnings;
use crate::resolve::vendor_wildcards;
use crate::spec::rule::RuleText;

/// What each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];
const TOPDOWN: &str = "{slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound}";

/// perf's default events. Those that few CPUs have are named only where sysfs lists them.
fn defaults(pmus: &Pmus, per_task: bool) -> String {
    let listed = |alias| pmus.cores().any(|pmu| pmu.alias(alias).is_some());
    let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"];
    let mut events = vec![
        if per_task { "task-clock" } else { "cpu-clock" },
        "context-switches,cpu-migrations,page-faults,cycles",
    ];
    events.extend(stalls.into_iter().filter(|alias| listed(alias)));
    events.push("instructions,branches,branch-misses");
    events.extend(listed("slots").then_some(TOPDOWN));
    events.join(",")
}

/// What `--topdown` counts on each kind of core that `-C` leaves.
fn topdown(options: &StatOptions, pmus: &Pmus) -> Result<Vec<TopdownEvents>> {
    if !options.topdown {
        return Ok(Vec::new());
    }
    let scope = &options.scope;
    let all = TopdownEvents::of_host(pmus, options.topdown_level(), scope.cpus.as_ref())?;
    if all.iter().any(|events| events.needs_whole_cores) {
        const WHY: &str = "with SMT on, this CPU has topdown only for whole cores";
        ensure!(
            scope.is_everything() && options.split() != CountSplit::PerCpu,
            "{WHY}; use -a, with --per-core or --per-socket if you like"
        );
        let cpus = scope.cpus.as_ref();
        if let Some(missing) = cpus.and_then(|cpus| missing_siblings(&options.roots.sysfs, cpus)) {
            bail!("{WHY}; add {missing} to -C");
        }
    }
    Ok(all)
}

/// The plan, before the kernel has had its say. Its warnings are logged.
pub fn plan(options: &StatOptions) -> Result<CounterPlan> {
    options.check()?;
    let requests = options.requests()?;
    let StatOptions { scope, roots, .. } = options;
    let mut events = HostCatalog::new(roots, Default::default());
    let pmus = events.pmus()?;
    let offline = scope
        .cpus
        .as_ref()
        .map(|cpus| cpus.without(&pmus.online))
        .unwrap_or_default();
    ensure!(
        offline.is_empty(),
        "-C names the CPUs {offline}, and only {} are online",
        pmus.online
    );
    let per_task = !scope.is_per_cpu();
    let mut rules = normalize(requests.iter().cloned())?;
    ensure!(
        rules
            .iter()
            .all(|rule| rule.loglevel.is_none() && rule.channel.is_none()),
        "stat has no log levels or channels; remove --loglevel and --channel"
    );
    ensure!(
        rules.iter().all(|rule| rule.until.is_none()),
        "stat has no spans; `perfsieve aggregate` counts those"
    );
    ensure!(
        rules.iter().all(|rule| rule.aggregation().is_none()),
        "stat has no eBPF program, which --by, --sum, --hist, --name and --max-keys need; use `perfsieve aggregate`"
    );
    for rule in &mut rules {
        for item in std::mem::take(&mut rule.items) {
            let expanded = vendor_wildcards::expand(&item, &mut events)?;
            rule.items.extend(expanded.unwrap_or_else(|| vec![item]));
        }
    }
    let (topdown, first_topdown) = (topdown(options, &pmus)?, rules.len());
    for events in &topdown {
        rules.push(RuleText::of(&events.list).parse()?);
    }
    if rules.is_empty() {
        rules.push(RuleText::of(defaults(&pmus, per_task)).parse()?);
    }
    for events in DETAILS.into_iter().take(options.detailed.into()) {
        rules.push(RuleText::of(events).parse()?);
    }
    let settings = counters::CounterOptions {
        sampling: None,
        per_task,
        cpus: scope.cpus.clone(),
        inherit: scope.inherits(),
        enable_on_exec: scope.is_command() && options.control.delay.starts_enabled(),
        defaults: requests.is_empty(),
        limits: PerfSysctls::load(&roots.procfs),
    };
    let events = RefCell::new(events);
    let mut plan = CounterPlan::new(
        &rules,
        &pmus,
        &|pattern| events.borrow_mut().formats(pattern),
        settings,
    )?;
    ensure!(
        !plan.groups.is_empty(),
        "the exclusions leave no event to count; narrow them"
    );
    for (request, events) in (first_topdown..).zip(&topdown) {
        events.mark(&mut plan, request);
    }
    let shared = plan.counters().find(|it| it.place == PmuKind::Uncore);
    if let Some(counter) = shared.filter(|_| options.split() == CountSplit::PerThread) {
        bail!(
            "{} cannot follow a thread; count it without --per-thread",
            counter.name
        );
    }
    log_warnings(&plan.warnings);
    Ok(plan)
}
