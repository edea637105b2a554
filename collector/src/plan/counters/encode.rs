//! Turns one written event into a type and config on each PMU that has it.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::vendor::{self, lacking_vendor_event};
use super::{CounterRole, ToolEvent};
use crate::host::pmu::{CountUnit, Pmu, PmuEventAlias, PmuFormatField, PmuKind, Pmus};
use crate::host::vendor_events::VendorEvent;
use crate::perfdata::Attr;
use crate::perfdata::attr::kind;
use crate::spec::generic::GenericEvent;
use crate::spec::{EventKind, HardwareBreakpoint, Pattern, PmuTerm, TermValue, parse_pmu_terms};
use crate::text::did_you_mean;

/// The config of Intel's `slots`.
pub(super) const SLOTS: u64 = 0x400;

const TOOLS: [(&str, ToolEvent); 3] = [
    ("duration_time", ToolEvent::Duration),
    ("user_time", ToolEvent::User),
    ("system_time", ToolEvent::System),
];

const WORDS: [&str; 3] = ["config", "config1", "config2"];

pub(super) struct EncodedEvent<'a> {
    pub attr: Attr,
    pub role: CounterRole,
    pub pmu: Option<&'a Pmu>,
    pub unit: CountUnit,
    /// In lower case, if it is a vendor's event.
    pub vendor_name: Option<String>,
}

impl<'a> EncodedEvent<'a> {
    pub fn new(attr: Attr, role: CounterRole, pmu: Option<&'a Pmu>) -> Self {
        let unit = match role {
            CounterRole::Generic(event) if event.is_clock() => CountUnit::new("msec", 1e-6),
            CounterRole::Tool(_) => CountUnit::new("ns", 1.0),
            _ => CountUnit::new("", 1.0),
        };
        Self {
            attr,
            role,
            pmu,
            unit,
            vendor_name: None,
        }
    }

    /// Raw codes are recognized too, so topdown does not depend on how an event was spelled.
    fn classified(mut self) -> Self {
        let has_slots = self.pmu.is_some_and(|pmu| pmu.alias("slots").is_some());
        if has_slots && matches!(self.role, CounterRole::Plain) {
            self.role = match self.attr.config.to_le_bytes() {
                _ if self.attr.config == SLOTS => CounterRole::Slots,
                [0, metric @ 0x80..=0x87, ..] => CounterRole::Topdown(metric - 0x80),
                _ => CounterRole::Plain,
            };
        }
        self
    }

    fn set(&mut self, field: PmuFormatField, bits: u64) -> Result<()> {
        let attr = &mut self.attr;
        let words = [&mut attr.config, &mut attr.config1, &mut attr.config2];
        let word = words.into_iter().nth(field.word);
        let word = word.context("a term lies beyond config2, which perf.data cannot hold")?;
        *word = *word & !field.mask | bits;
        Ok(())
    }

    fn apply(&mut self, term: &PmuTerm) -> Result<()> {
        let name = &term.name;
        let field = self.field(name).with_context(|| self.unknown(name))?;
        let value = match &term.value {
            TermValue::Bare => 1,
            TermValue::Number(value) => *value,
            TermValue::Text(text) => bail!("the term '{name}' takes a number, not '{text}'"),
        };
        let bits = field.spread(value).with_context(|| {
            let width = field.mask.count_ones();
            let most = (1u128 << width) - 1;
            format!(
                "{value:#x} is too wide for '{name}', which has {width} bits; the most is {most:#x}"
            )
        })?;
        self.set(field, bits)
    }

    fn field(&self, name: &str) -> Option<PmuFormatField> {
        let word = WORDS.iter().position(|&word| word == name);
        let whole = word.map(|word| PmuFormatField {
            word,
            mask: u64::MAX,
        });
        whole.or_else(|| self.pmu?.formats.get(name).copied())
    }

    fn unknown(&self, name: &str) -> String {
        let formats = self.pmu.iter().flat_map(|pmu| pmu.formats.keys());
        let common = ["period", "freq", "name", "call-graph"];
        let terms: Vec<&str> = formats
            .map(String::as_str)
            .chain(WORDS)
            .chain(common)
            .collect();
        let aliases = self.pmu.iter().flat_map(|pmu| pmu.aliases.keys());
        match did_you_mean(
            name,
            terms.iter().copied().chain(aliases.map(String::as_str)),
        ) {
            near if near.is_empty() => {
                format!("unknown term '{name}'; the terms are {}", terms.join(", "))
            }
            near => format!("unknown term '{name}'{near}"),
        }
    }

    /// An alias leaves some terms to the user, by giving them the value `?`.
    fn apply_alias(&mut self, alias: &PmuEventAlias, given: &[PmuTerm]) -> Result<()> {
        let terms = parse_pmu_terms(&alias.terms).context("sysfs describes it wrongly")?;
        for term in terms.iter().filter(|term| term.name != "period") {
            if matches!(&term.value, TermValue::Text(text) if text == "?") {
                let is_given = given.iter().any(|given| given.name == term.name);
                ensure!(is_given, "it needs a value for the term '{}'", term.name);
            } else {
                self.apply(term)?;
            }
        }
        self.unit = alias.unit.clone();
        Ok(())
    }

    fn apply_vendor_event(&mut self, name: &str, event: &VendorEvent) -> Result<()> {
        let terms = event.terms.as_ref().map_err(|why| anyhow!("{why}"))?;
        for term in parse_pmu_terms(terms)? {
            ensure!(
                self.field(&term.name).is_some(),
                "it needs the field '{}', which this machine's PMU lacks",
                term.name
            );
            self.apply(&term)?;
        }
        self.vendor_name = Some(name.to_ascii_lowercase());
        Ok(())
    }
}

/// Never empty for a counter's kind.
pub(super) fn encode<'a>(
    event: &EventKind,
    terms: &[PmuTerm],
    pmus: &'a Pmus,
) -> Result<Vec<EncodedEvent<'a>>> {
    let fixed = match event {
        EventKind::Named(name) => return named(name, terms, pmus),
        EventKind::Pmu(pattern) => return on_matching_pmus(pattern, terms, pmus),
        EventKind::Generic(event) if event.kind == kind::SOFTWARE => {
            vec![generic(*event, None, pmus)]
        }
        EventKind::Generic(event) => on_cores(pmus, |pmu| generic(*event, pmu, pmus)),
        EventKind::Raw(config) => on_cores(pmus, |pmu| {
            let own_type = pmu.filter(|_| is_hybrid(pmus)).map(|pmu| pmu.kind);
            EncodedEvent::new(
                Attr::new(own_type.unwrap_or(kind::RAW), *config),
                CounterRole::Plain,
                pmu,
            )
        }),
        EventKind::Breakpoint(point) => vec![breakpoint(point)],
        EventKind::Tracepoint(_)
        | EventKind::Span(_)
        | EventKind::FunctionSpan { .. }
        | EventKind::Usdt { .. }
        | EventKind::Uprobe { .. }
        | EventKind::Kprobe { .. } => Vec::new(),
    };
    let with_terms = |mut encoded: EncodedEvent<'a>| {
        terms.iter().try_for_each(|term| encoded.apply(term))?;
        Ok(encoded.classified())
    };
    fixed.into_iter().map(with_terms).collect()
}

fn is_hybrid(pmus: &Pmus) -> bool {
    pmus.all
        .iter()
        .filter(|pmu| pmu.place == PmuKind::Core)
        .count()
        > 1
}

/// With no core PMU there is still one event, for the kernel to refuse.
fn on_cores<'a>(
    pmus: &'a Pmus,
    event: impl Fn(Option<&'a Pmu>) -> EncodedEvent<'a>,
) -> Vec<EncodedEvent<'a>> {
    match pmus.cores().next() {
        Some(_) => pmus.cores().map(Some).map(event).collect(),
        None => vec![event(None)],
    }
}

/// On a hybrid CPU the upper half of the config chooses the PMU.
fn generic<'a>(event: GenericEvent, pmu: Option<&'a Pmu>, pmus: &Pmus) -> EncodedEvent<'a> {
    let chosen = pmu.filter(|_| is_hybrid(pmus)).map_or(0, |pmu| pmu.kind);
    let attr = Attr::new(event.kind, event.config | u64::from(chosen) << 32);
    EncodedEvent::new(attr, CounterRole::Generic(event), pmu)
}

fn breakpoint<'a>(point: &HardwareBreakpoint) -> EncodedEvent<'a> {
    let attr = Attr {
        bp_type: point.access,
        config1: point.address,
        config2: point.length,
        ..Attr::new(kind::BREAKPOINT, 0)
    };
    EncodedEvent::new(attr, CounterRole::Plain, None)
}

/// The PMUs that have an event of this name in sysfs, or else those whose vendor has.
fn owners<'a>(name: &str, pmus: &'a Pmus) -> Result<Vec<&'a Pmu>> {
    let listing = pmus.all.iter().filter(|pmu| pmu.alias(name).is_some());
    let mut owners: Vec<&Pmu> = listing.collect();
    if owners.is_empty() {
        for pmu in pmus.cores() {
            owners.extend(pmus.vendor_event(pmu, name)?.map(|_| pmu));
        }
    }
    Ok(owners)
}

fn no_such_event(name: &str, pmus: &Pmus) -> Error {
    let generic = GenericEvent::all();
    let aliases = pmus.all.iter().flat_map(|pmu| pmu.aliases.keys());
    let names = aliases
        .chain(generic.iter().map(|(name, _)| name))
        .map(String::as_str);
    let mut near = did_you_mean(name, names.chain(TOOLS.map(|(name, _)| name)));
    if near.is_empty() {
        near = did_you_mean(&name.to_ascii_lowercase(), vendor::names(pmus));
    }
    if near.is_empty() {
        near = "; `perfsieve list` shows them, and a tracepoint is written SYSTEM:NAME".into();
    }
    anyhow!("there is no such event{near}")
}

/// A bare word is the event of that name on every PMU that has one.
fn named<'a>(name: &str, terms: &[PmuTerm], pmus: &'a Pmus) -> Result<Vec<EncodedEvent<'a>>> {
    if let Some(&(_, tool)) = TOOLS.iter().find(|(known, _)| *known == name) {
        return Ok(vec![EncodedEvent::new(
            Attr::new(u32::MAX, 0),
            CounterRole::Tool(tool),
            None,
        )]);
    }
    let owners = owners(name, pmus)?;
    if owners.is_empty() {
        return Err(lacking_vendor_event(name, pmus).unwrap_or_else(|| no_such_event(name, pmus)));
    }
    let (name, value) = (name.to_owned(), TermValue::Bare);
    let terms = [&[PmuTerm { name, value }], terms].concat();
    owners
        .into_iter()
        .map(|pmu| on_pmu(pmu, &terms, pmus))
        .collect()
}

/// As in perf, `uncore_` and the number of an instance may be left out: `imc` is `uncore_imc_0`.
pub fn names_pmu(pattern: &Pattern, name: &str) -> bool {
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let family = family.strip_suffix('_').unwrap_or(family);
    let mut spellings = [name, family].into_iter();
    spellings
        .any(|name| pattern.matches(name) || pattern.matches(name.trim_start_matches("uncore_")))
}

fn on_matching_pmus<'a>(
    pattern: &Pattern,
    terms: &[PmuTerm],
    pmus: &'a Pmus,
) -> Result<Vec<EncodedEvent<'a>>> {
    let name = pattern.as_str();
    let matching: Vec<&Pmu> = match pmus.all.iter().find(|pmu| pmu.name == name) {
        Some(exact) => vec![exact],
        None if name == "cpu" => pmus.cores().collect(),
        None => pmus
            .all
            .iter()
            .filter(|pmu| names_pmu(pattern, &pmu.name))
            .collect(),
    };
    if matching.is_empty() && !owners(name, pmus)?.is_empty() {
        return named(name, terms, pmus);
    }
    // A wildcard may also match PMUs that lack the event. That is an error only if all do.
    let (found, failed): (Vec<_>, Vec<_>) = matching
        .into_iter()
        .map(|pmu| on_pmu(pmu, terms, pmus))
        .partition(Result::is_ok);
    if found.is_empty() && failed.is_empty() {
        if let Some(error) = lacking_vendor_event(name, pmus) {
            return Err(error);
        }
        let names: Vec<&str> = pmus.all.iter().map(|pmu| pmu.name.as_str()).collect();
        bail!(
            "there is no PMU called '{name}'; this machine has {}",
            names.join(", ")
        );
    }
    if found.is_empty() { failed } else { found }
        .into_iter()
        .collect()
}

/// The event that a term names, as in `cpu/cycles/` or `cpu/event=cycles/`.
fn event_name<'t>(term: &'t PmuTerm, pmu: &Pmu) -> Option<&'t str> {
    match &term.value {
        TermValue::Bare if !pmu.formats.contains_key(&term.name) => Some(&term.name),
        TermValue::Text(name) if term.name == "event" => Some(name),
        _ => None,
    }
}

/// Events are applied first, so the user's own terms override theirs.
fn on_pmu<'a>(pmu: &'a Pmu, terms: &[PmuTerm], pmus: &Pmus) -> Result<EncodedEvent<'a>> {
    let mut encoded = EncodedEvent::new(Attr::new(pmu.kind, 0), CounterRole::Plain, Some(pmu));
    let names = || terms.iter().filter_map(|term| event_name(term, pmu));
    let mut is_vendors = false;
    for name in names() {
        let on_core =
            |event: &GenericEvent| pmu.place == PmuKind::Core && event.kind != kind::SOFTWARE;
        match (
            pmu.alias(name),
            GenericEvent::named(name).filter(on_core),
            EventKind::raw_code(name),
        ) {
            (Some(alias), known, _) => {
                encoded.apply_alias(alias, terms)?;
                encoded.role = known.map_or(CounterRole::Plain, CounterRole::Generic);
            }
            (None, Some(event), _) => encoded = generic(event, Some(pmu), pmus),
            (None, None, Some(config)) => encoded.attr.config = config,
            (None, None, None) => match pmus.vendor_event(pmu, name)? {
                Some(event) => {
                    encoded.apply_vendor_event(name, event)?;
                    is_vendors = true;
                }
                None => {
                    let is_core = pmu.place == PmuKind::Core;
                    let lacking = is_core.then(|| lacking_vendor_event(name, pmus)).flatten();
                    return Err(lacking.unwrap_or_else(|| anyhow!(encoded.unknown(name))));
                }
            },
        }
    }
    if is_vendors && names().count() > 1 {
        let apart = Vec::from_iter(names().map(|name| format!("{}/{name}/", pmu.name)));
        bail!("one counter counts one event; write {}", apart.join(","));
    }
    let mut fields = terms.iter().filter(|term| event_name(term, pmu).is_none());
    fields.try_for_each(|term| encoded.apply(term))?;
    Ok(encoded.classified())
}
