//! Which functions to show, for which events.

use std::cmp::Reverse;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::AnnotateOptions;
use super::hits::SampledFunctions;
use crate::perfdata::EventDesc;
use crate::profile::{groups, percent};
use crate::symbols::{Module, ModuleId, SymbolId, Symbolizer};
use crate::text::{did_you_mean, printable};

/// One listing to make.
pub struct ChosenFunction {
    pub symbol: SymbolId,
    /// One for each column.
    pub events: Vec<usize>,
}

/// Event by event, or group by group, and within each the hottest function first.
pub fn functions(
    hits: &SampledFunctions,
    events: &[EventDesc],
    options: &AnnotateOptions,
) -> Result<Vec<ChosenFunction>> {
    let only = &hits.profile.options().only;
    ensure!(!hits.profile.is_empty(), only.why_empty());
    let symbols = &hits.profile.symbols;
    let modules = modules(symbols, &options.dsos)?;
    let mut candidates = hits.functions();
    candidates.retain(|&id| modules.contains(&symbols.symbol(id).module));
    if let Some(name) = &options.symbol {
        candidates.retain(|&id| is_called(symbols.symbol(id).name, name));
    }
    if candidates.is_empty() {
        return Err(nothing_to_show(hits, &modules, options));
    }

    let mut choices = Vec::new();
    let mut left_out = 0;
    for (_, events) in groups(events, options.group) {
        let mut ranked = ranked(hits, &candidates, &events);
        if options.symbol.is_none() {
            let (all, hottest) = (ranked.len(), ranked.first().copied());
            ranked.retain(|&id| {
                Some(id) == hottest || share(hits, id, &events) >= options.percent_limit
            });
            left_out += all - ranked.len();
        }
        choices.extend(ranked.into_iter().map(|symbol| ChosenFunction {
            symbol,
            events: events.clone(),
        }));
    }
    if left_out > 0 {
        let limit = options.percent_limit;
        log::info!(
            "functions under {limit}% are left out ({left_out}); --percent-limit 0 shows them"
        );
    }
    Ok(choices)
}

/// The `candidates` that some of `events` fell in, ordered by the first event and then the next.
fn ranked(hits: &SampledFunctions, candidates: &[SymbolId], events: &[usize]) -> Vec<SymbolId> {
    let total = |id, event| hits.histogram(id, event).total;
    let mut ranked = candidates.to_vec();
    ranked.retain(|&id| events.iter().any(|&event| total(id, event).samples > 0));
    let periods = |id| Vec::from_iter(events.iter().map(|&event| total(id, event).period));
    ranked.sort_by_cached_key(|&id| Reverse(periods(id)));
    ranked
}

/// The largest percentage that a function has of any of `events`.
fn share(hits: &SampledFunctions, id: SymbolId, events: &[usize]) -> f64 {
    let of = |&event: &usize| {
        percent(
            hits.histogram(id, event).total.period,
            hits.profile.total(event).period,
        )
    };
    events.iter().map(of).fold(0.0, f64::max)
}

/// The modules that `--dsos` names, by their short names or their paths.
fn modules(symbols: &Symbolizer, dsos: &[String]) -> Result<Vec<ModuleId>> {
    let is = |module: &Module, name: &str| module.name() == name || module.path() == name;
    let all = || symbols.modules().map(|id| symbols.module(id));
    let admitted =
        |&id: &ModuleId| dsos.is_empty() || dsos.iter().any(|name| is(symbols.module(id), name));
    let modules: Vec<ModuleId> = symbols.modules().filter(admitted).collect();
    for name in dsos
        .iter()
        .filter(|name| !all().any(|module| is(module, name)))
    {
        let near = did_you_mean(name, all().map(Module::name));
        let fault = format!("no sample is in {}{near}", printable(name.as_bytes()));
        if modules.is_empty() {
            bail!(fault);
        }
        log::warn!("{fault}");
    }
    Ok(modules)
}

/// A function may be named without its parameters, its version or the compiler's `.part.0`.
pub fn is_called(name: &str, wanted: &str) -> bool {
    let rest = name.strip_prefix(wanted);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '.', '@']) && rest != "@plt")
}

fn nothing_to_show(
    hits: &SampledFunctions,
    modules: &[ModuleId],
    options: &AnnotateOptions,
) -> Error {
    let symbols = &hits.profile.symbols;
    let problem = |&id: &ModuleId| symbols.module(id).problem();
    let line = |problem| format!("\n  not searched: {problem}");
    let problems: String = modules.iter().filter_map(problem).map(line).collect();
    let Some(wanted) = &options.symbol else {
        return anyhow!("no sample is in a function with a name{problems}");
    };
    let known = || {
        modules
            .iter()
            .flat_map(|&id| symbols.symbols_of(id))
            .map(|id| symbols.symbol(id))
    };
    let shown = printable(wanted.as_bytes());
    if options.dsos.is_empty() && symbols.has_generated_function(|name| is_called(name, wanted)) {
        return anyhow!(
            "{shown} is Python or generated code, which cannot be annotated, since no file holds its instructions; `perfsieve report -s symbol,srcline` shows its lines"
        );
    }
    if let Some(symbol) = known().find(|symbol| is_called(symbol.name, wanted)) {
        let module = symbols.module(symbol.module).name();
        return anyhow!(
            "{shown} in {module} has no samples; `perfsieve report` lists the functions that have some{problems}"
        );
    }
    let sampled = hits.functions().into_iter().map(|id| symbols.symbol(id));
    let sampled = sampled.filter(|symbol| modules.contains(&symbol.module));
    let mut near = did_you_mean(wanted, sampled.map(|symbol| symbol.name));
    if near.is_empty() {
        near = did_you_mean(wanted, known().map(|symbol| symbol.name));
    }
    anyhow!("no symbol {shown} is in the binaries that have samples{near}{problems}")
}

#[cfg(test)]
mod tests {
    use super::is_called;

    #[test]
    fn a_name_covers_its_clones_but_not_its_stub_or_longer_names() {
        for name in ["read", "read.part.0", "read(int)", "read@@GLIBC_2.2.5"] {
            assert!(is_called(name, "read"), "{name}");
        }
        for name in ["readv", "read@plt", "pread", "read::inner"] {
            assert!(!is_called(name, "read"), "{name}");
        }
    }
}
