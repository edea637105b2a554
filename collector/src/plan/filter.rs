//! Binds a filter to one event's fields, as the tests that the programs run.

use collector_ebpf::decide::{GlobState, RecordFields, text_range};
use collector_ebpf::key::NumberField;
use collector_ebpf::record::{COMM, COMM_SIZE, CPU, RAW};
use collector_ebpf::table::{FilterJump, FilterTest, GlobAutomaton};
use itertools::Itertools;
use zerocopy::FromZeros;

use crate::spec::filter::{FilterExpr, FilterOp, FilterValue, field_name, number_of_word};
use crate::spec::{ByteSet, Pattern, PatternToken};
use crate::text::did_you_mean;
use crate::tracefmt::{Field, FieldKind, Format};

/// The fields that every event has. An event's own field of the same name comes first.
const GENERIC_FIELDS: [&str; 3] = ["comm", "common_pid", "cpu"];
const COMMON_PID_OFFSET: usize = 4;

/// A filter whose fields are offsets. The links of its tests are not set yet.
#[derive(Clone, Debug, PartialEq)]
pub enum BoundFilter {
    And(Box<BoundFilter>, Box<BoundFilter>),
    Or(Box<BoundFilter>, Box<BoundFilter>),
    Not(Box<BoundFilter>),
    Always,
    Number(FilterTest),
    Text(FilterTest, Vec<PatternToken>),
}

/// Where a field is in the staged record, and how to read it.
pub enum FieldLocation {
    Number(NumberField),
    /// The test that reads it, which lacks only its pattern.
    Text(FilterTest),
}

impl FieldLocation {
    /// The error says what fields there are. For a system call's path it is the string.
    pub fn of_key(name: &str, format: Option<&Format>) -> Result<Self, String> {
        locate(field_name(name), &FilterValue::Text(String::new()), format)
    }
}

pub fn number_at(offset: usize, size: usize, signed: bool) -> NumberField {
    NumberField {
        offset: offset as u16,
        unused_bits: (64 - size * 8) as u8,
        signed: signed.into(),
    }
}

/// A record that is staged as the programs stage it, with zeroes past its end.
struct StagedBytes<'a>(&'a [u8]);

impl RecordFields for StagedBytes<'_> {
    fn word(&self, offset: u32) -> u64 {
        let byte = |index| self.0.get(offset as usize + index).copied().unwrap_or(0);
        u64::from_le_bytes(std::array::from_fn(byte))
    }
}

impl BoundFilter {
    /// What the programs would make of the record in `staged`.
    pub fn holds(&self, staged: &[u8]) -> bool {
        let fields = StagedBytes(staged);
        match self {
            Self::And(left, right) => left.holds(staged) && right.holds(staged),
            Self::Or(left, right) => left.holds(staged) || right.holds(staged),
            Self::Not(inner) => !inner.holds(staged),
            Self::Always => true,
            Self::Number(test) => test.holds(fields.word(test.offset.into())),
            Self::Text(test, tokens) => {
                let (start, length) = text_range(test.kind, test.offset, test.span as u32, &fields);
                let (automaton, mut state) = (glob(tokens), GlobState::START);
                let bytes = (start..start + length).map(|offset| fields.word(offset) as u8);
                bytes
                    .chain([0])
                    .find_map(|byte| state.feed(&automaton, byte))
                    == Some(true)
            }
        }
    }

    /// The error says why the filter does not fit the event.
    pub fn new(expr: &FilterExpr, format: Option<&Format>) -> Result<Self, String> {
        let bind = |expr| Self::new(expr, format).map(Box::new);
        match expr {
            FilterExpr::And(left, right) => Ok(Self::And(bind(left)?, bind(right)?)),
            FilterExpr::Or(left, right) => Ok(Self::Or(bind(left)?, bind(right)?)),
            FilterExpr::Not(inner) => Ok(Self::Not(bind(inner)?)),
            FilterExpr::Test { field, op: FilterOp::Lt, value: FilterValue::Number(0) } if field == "retval" && is_probe(format) => Err(
                "retval is a whole register with no sign; 'retval & 0x80000000' finds a negative int".into()
            ),
            FilterExpr::Test { field, op, value } => match (locate(field_name(field), value, format)?, value) {
                (FieldLocation::Number(at), FilterValue::Number(number)) if *op != FilterOp::Glob => Ok(compare(at, *op, *number)),
                (FieldLocation::Number(at), FilterValue::Text(word)) if *op != FilterOp::Glob || is_probe(format) => {
                    let number = as_number(field, *op, word, format)?;
                    // An errno in a register may be an `int`, whose upper half means nothing.
                    if number < 0 && is_probe(format) {
                        let int = NumberField { unused_bits: at.unused_bits.max(32), signed: 1, ..at };
                        return Ok(compare(int, *op, number));
                    }
                    let (field, value) = (field.clone(), FilterValue::Number(number));
                    Self::new(&FilterExpr::Test { field, op: *op, value }, format)
                }
                (FieldLocation::Number(_), _) => Err(format!(
                    "{field} is a number, and cannot be compared with {value}"
                )),
                (FieldLocation::Text(test), _) => {
                    match_text(test, *op, value).map_err(|why| format!("{field} is text, {why}"))
                }
            },
        }
    }

    /// Whether any of its tests is one that `wanted` picks.
    pub fn has_test(&self, wanted: &impl Fn(&FilterTest) -> bool) -> bool {
        match self {
            Self::And(left, right) | Self::Or(left, right) => {
                left.has_test(wanted) || right.has_test(wanted)
            }
            Self::Not(inner) => inner.has_test(wanted),
            Self::Always => false,
            Self::Number(test) | Self::Text(test, _) => wanted(test),
        }
    }

    /// How far into the raw record it reads. Dynamic text can be anywhere.
    pub fn reach(&self) -> u16 {
        let (test, size) = match self {
            Self::And(left, right) | Self::Or(left, right) => {
                return left.reach().max(right.reach());
            }
            Self::Not(inner) => return inner.reach(),
            Self::Always => return 0,
            Self::Number(test) => (
                test,
                (u64::BITS - test.mask.leading_zeros()).div_ceil(8) as u16,
            ),
            Self::Text(test, _) if test.kind == FilterTest::FIXED_TEXT => (test, test.span as u16),
            Self::Text(..) => return u16::MAX,
        };
        test.offset.saturating_add(size).saturating_sub(RAW as u16)
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

/// What `word` means beside a numeric field, as `10ms` and `-ENOENT` do.
fn as_number(
    field: &str,
    op: FilterOp,
    word: &str,
    format: Option<&Format>,
) -> Result<i128, String> {
    let why = match number_of_word(word).filter(|_| op != FilterOp::Glob) {
        Some(Ok(number)) => return Ok(number),
        Some(Err(why)) => format!(": {why}"),
        None => String::new(),
    };
    let (name, value) = (field_name(field), FilterValue::Text(word.into()));
    Err(match is_probe(format) {
        true => format!(
            "{field} is a number; to compare the string that it points to, add /str={name}/ to the event{}",
            why.replacen(':', ". As a number:", 1)
        ),
        false => format!("{field} is a number, and cannot be compared with {value}{why}"),
    })
}

fn is_probe(format: Option<&Format>) -> bool {
    format.is_some_and(|format| format.field("__probe_ip").is_some())
}

fn locate(
    name: &str,
    value: &FilterValue,
    format: Option<&Format>,
) -> Result<FieldLocation, String> {
    let own = || format.into_iter().flat_map(Format::own_fields);
    // A system call's string is in a field of its own, but users write the argument's name.
    let string = format!("__{name}_val");
    let string = own().find(|field| field.name == string && matches!(value, FilterValue::Text(_)));
    if let Some(field) = string.or_else(|| own().find(|field| field.name == name)) {
        return locate_own(field, value);
    }
    let number = |offset| Ok(FieldLocation::Number(number_at(offset, 4, true)));
    match name {
        "comm" | "COMM" | "common_comm" => Ok(text_at(COMM, COMM_SIZE, FilterTest::FIXED_TEXT)),
        "cpu" | "CPU" | "common_cpu" => number(CPU),
        "common_pid" => number(RAW + COMMON_PID_OFFSET),
        "common_type" | "common_flags" | "common_preempt_count" => Err(format!(
            "the kernel hides {name} from eBPF programs; of the common fields, use common_pid"
        )),
        _ => {
            let own = own().map(|field| field.name.as_str());
            let names: Vec<&str> = own.chain(GENERIC_FIELDS).unique().collect();
            let near = did_you_mean(name, names.iter().copied());
            Err(format!(
                "no field {name}; the fields are {}{near}",
                names.join(", ")
            ))
        }
    }
}

fn locate_own(field: &Field, value: &FilterValue) -> Result<FieldLocation, String> {
    let (offset, size) = (RAW + field.offset, field.size);
    let text = |kind| Ok(text_at(offset, size, kind));
    match field.kind {
        // A system call's `int` lies in an unsigned word, whose upper half means nothing.
        FieldKind::Integer
            if field.c_type == "int" && matches!(value, FilterValue::Number(..0)) =>
        {
            Ok(FieldLocation::Number(number_at(offset, size.min(4), true)))
        }
        FieldKind::Integer => Ok(FieldLocation::Number(number_at(offset, size, field.signed))),
        FieldKind::String => text(FilterTest::FIXED_TEXT),
        FieldKind::DataLoc { string: true } => text(FilterTest::DATA_LOC_TEXT),
        FieldKind::RelLoc { string: true } => text(FilterTest::REL_LOC_TEXT),
        _ => Err(format!(
            "{} is an array, which a filter cannot compare",
            field.name
        )),
    }
}

fn text_at(offset: usize, size: usize, kind: u16) -> FieldLocation {
    FieldLocation::Text(unlinked(kind, offset, 0, 0, size as u64))
}

fn unlinked(kind: u16, offset: usize, low: u64, mask: u64, span: u64) -> FilterTest {
    FilterTest {
        low,
        mask,
        span,
        offset: offset as u16,
        kind,
        pass: FilterJump::OFF,
        fail: FilterJump::OFF,
    }
}

/// Turns a comparison into a range of the field's values.
fn compare(at: NumberField, op: FilterOp, mut value: i128) -> BoundFilter {
    let count = 1i128 << (64 - at.unused_bits);
    let mask = (count - 1) as u64;
    let (min, max) = if at.signed != 0 {
        (-count / 2, count / 2 - 1)
    } else {
        (0, count - 1)
    };
    // As in C and in perf, -1 and 0xffffffff are the same 32-bit value.
    if (-count / 2..count).contains(&value) {
        value = (value - min).rem_euclid(count) + min;
    }
    let test = |low, mask, span| unlinked(FilterTest::NUMBER, at.offset.into(), low, mask, span);
    let within = |low: i128, high: i128| match (low.max(min), high.min(max)) {
        (low, high) if low > high => BoundFilter::Always.negated(),
        (low, high) => BoundFilter::Number(test(low as u64, mask, (high - low) as u64)),
    };
    match op {
        FilterOp::Eq | FilterOp::Glob => within(value, value),
        FilterOp::Ne => within(value, value).negated(),
        FilterOp::Lt => within(min, value - 1),
        FilterOp::Le => within(min, value),
        FilterOp::Gt => within(value + 1, max),
        FilterOp::Ge => within(value, max),
        FilterOp::BitAnd => BoundFilter::Number(test(0, value as u64 & mask, 0)).negated(),
    }
}

fn match_text(test: FilterTest, op: FilterOp, value: &FilterValue) -> Result<BoundFilter, String> {
    let FilterValue::Text(text) = value else {
        return Err(format!("so write the value in quotes: \"{value}\""));
    };
    let literal = || {
        BoundFilter::Text(
            test,
            text.bytes()
                .map(|byte| PatternToken::Set(ByteSet::of(byte)))
                .collect(),
        )
    };
    match op {
        FilterOp::Eq => Ok(literal()),
        FilterOp::Ne => Ok(literal().negated()),
        // As in perf, a pattern that starts with `!` matches what the rest does not.
        FilterOp::Glob if text.starts_with('!') && !text.starts_with("!!") => {
            match_text(test, op, &FilterValue::Text(text[1..].into())).map(BoundFilter::negated)
        }
        FilterOp::Glob => match Pattern::parse(text) {
            Ok(pattern) => Ok(BoundFilter::Text(test, pattern.tokens().to_vec())),
            Err(error) => Err(format!("and its pattern is malformed: {error}")),
        },
        _ => Err("which takes only ==, != and ~".into()),
    }
}

/// The automaton for a pattern of at most [`Pattern::MAX_LEN`] tokens.
pub fn glob(tokens: &[PatternToken]) -> GlobAutomaton {
    let mut glob = GlobAutomaton::new_zeroed();
    let mut state = 0;
    let set = |words: &mut [u64], state: usize| words[state / 64] |= 1 << (state % 64);
    for token in tokens.iter().take(Pattern::MAX_LEN) {
        match token {
            PatternToken::Star => set(&mut glob.stars, state),
            PatternToken::Set(bytes) => {
                for byte in (1..=u8::MAX).filter(|&byte| bytes.contains(byte)) {
                    set(&mut glob.advance[usize::from(byte)], state);
                }
                state += 1;
            }
        }
    }
    set(&mut glob.accept, state);
    glob
}
