//! Binds a filter to one event's fields, as the tests that the programs run.

use collector_ebpf::record::{COMM, COMM_SIZE, CPU, RAW};
use collector_ebpf::table::{Glob, Next, Test};
use zerocopy::FromZeros;

use crate::spec::filter::{Expr, Op, Value, field_name};
use crate::spec::{ByteSet, Pattern, Token};
use crate::text::did_you_mean;
use crate::tracefmt::{Field, FieldKind, Format};

/// The fields that every event has. An event's own field of the same name comes first.
const GENERIC_FIELDS: [&str; 3] = ["comm", "common_pid", "cpu"];
const COMMON_PID_OFFSET: usize = 4;

/// A filter whose fields are offsets. The links of its tests are not set yet.
#[derive(Clone, Debug, PartialEq)]
pub enum Bound {
    And(Box<Bound>, Box<Bound>),
    Or(Box<Bound>, Box<Bound>),
    Not(Box<Bound>),
    Always,
    Number(Test),
    Text(Test, Vec<Token>),
}

/// Where a field is in the staged record, and how to read it.
enum Place {
    Number {
        offset: usize,
        size: usize,
        signed: bool,
    },
    Text {
        offset: usize,
        size: usize,
        kind: u16,
    },
}

impl Bound {
    /// The error says why the filter does not fit the event.
    pub fn new(expr: &Expr, format: Option<&Format>) -> Result<Self, String> {
        let bind = |expr| Self::new(expr, format).map(Box::new);
        match expr {
            Expr::And(left, right) => Ok(Self::And(bind(left)?, bind(right)?)),
            Expr::Or(left, right) => Ok(Self::Or(bind(left)?, bind(right)?)),
            Expr::Not(inner) => Ok(Self::Not(bind(inner)?)),
            Expr::Test { field, op: Op::Lt, value: Value::Number(0) } if field == "retval" && is_probe(format) => Err(
                "retval is a whole register with no sign; 'retval & 0x80000000' finds a negative int".into()
            ),
            Expr::Test { field, op, value } => match (place(field_name(field), value, format)?, value) {
                (
                    Place::Number {
                        offset,
                        size,
                        signed,
                    },
                    Value::Number(number),
                ) if *op != Op::Glob => Ok(compare(offset, size, signed, *op, *number)),
                (Place::Number { .. }, Value::Text(_)) if is_probe(format) => Err(format!(
                    "{field} is a number; to compare the string that it points to, add /str={}/ to the event", field_name(field)
                )),
                (Place::Number { .. }, _) => Err(format!(
                    "{field} is a number, and cannot be compared with {value}"
                )),
                (Place::Text { offset, size, kind }, _) => {
                    let test = unlinked(kind, offset, 0, 0, size as u64);
                    match_text(test, *op, value).map_err(|why| format!("{field} is text, {why}"))
                }
            },
        }
    }

    /// Whether any of its text tests is one that `wanted` picks.
    pub fn has_text(&self, wanted: &impl Fn(&Test) -> bool) -> bool {
        match self {
            Self::And(left, right) | Self::Or(left, right) => {
                left.has_text(wanted) || right.has_text(wanted)
            }
            Self::Not(inner) => inner.has_text(wanted),
            Self::Always | Self::Number(_) => false,
            Self::Text(test, _) => wanted(test),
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
            Self::Text(test, _) if test.kind == Test::FIXED_TEXT => (test, test.span as u16),
            Self::Text(..) => return u16::MAX,
        };
        test.offset.saturating_add(size).saturating_sub(RAW as u16)
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

fn is_probe(format: Option<&Format>) -> bool {
    format.is_some_and(|format| format.field("__probe_ip").is_some())
}

fn place(name: &str, value: &Value, format: Option<&Format>) -> Result<Place, String> {
    let own = || format.into_iter().flat_map(Format::own_fields);
    // A system call's string is in a field of its own, but users write the argument's name.
    let string = format!("__{name}_val");
    let string = own().find(|field| field.name == string && matches!(value, Value::Text(_)));
    if let Some(field) = string.or_else(|| own().find(|field| field.name == name)) {
        return place_of(field, value);
    }
    let number = |offset| {
        Ok(Place::Number {
            offset,
            size: 4,
            signed: true,
        })
    };
    match name {
        "comm" | "COMM" | "common_comm" => Ok(Place::Text {
            offset: COMM,
            size: COMM_SIZE,
            kind: Test::FIXED_TEXT,
        }),
        "cpu" | "CPU" | "common_cpu" => number(CPU),
        "common_pid" => number(RAW + COMMON_PID_OFFSET),
        "common_type" | "common_flags" | "common_preempt_count" => Err(format!(
            "the kernel hides {name} from eBPF programs; of the common fields, use common_pid"
        )),
        _ => {
            let mut names: Vec<&str> = own().map(|field| field.name.as_str()).collect();
            let generic: Vec<_> = GENERIC_FIELDS
                .into_iter()
                .filter(|n| !names.contains(n))
                .collect();
            names.extend(generic);
            let near = did_you_mean(name, names.iter().copied());
            Err(format!(
                "no field {name}; the fields are {}{near}",
                names.join(", ")
            ))
        }
    }
}

fn place_of(field: &Field, value: &Value) -> Result<Place, String> {
    let (offset, size) = (RAW + field.offset, field.size);
    let text = |kind| Ok(Place::Text { offset, size, kind });
    match field.kind {
        // A system call's `int` lies in an unsigned word, whose upper half means nothing.
        FieldKind::Integer if field.c_type == "int" && matches!(value, Value::Number(..0)) => {
            Ok(Place::Number {
                offset,
                size: size.min(4),
                signed: true,
            })
        }
        FieldKind::Integer => Ok(Place::Number {
            offset,
            size,
            signed: field.signed,
        }),
        FieldKind::String => text(Test::FIXED_TEXT),
        FieldKind::DataLoc { string: true } => text(Test::DATA_LOC_TEXT),
        FieldKind::RelLoc { string: true } => text(Test::REL_LOC_TEXT),
        _ => Err(format!(
            "{} is an array, which a filter cannot compare",
            field.name
        )),
    }
}

fn unlinked(kind: u16, offset: usize, low: u64, mask: u64, span: u64) -> Test {
    Test {
        low,
        mask,
        span,
        offset: offset as u16,
        kind,
        pass: Next::OFF,
        fail: Next::OFF,
    }
}

/// Turns a comparison into a range of the field's values.
fn compare(offset: usize, size: usize, signed: bool, op: Op, mut value: i128) -> Bound {
    let count = 1i128 << (size * 8);
    let mask = (count - 1) as u64;
    let (min, max) = if signed {
        (-count / 2, count / 2 - 1)
    } else {
        (0, count - 1)
    };
    // As in C and in perf, -1 and 0xffffffff are the same 32-bit value.
    if (-count / 2..count).contains(&value) {
        value = (value - min).rem_euclid(count) + min;
    }
    let within = |low: i128, high: i128| match (low.max(min), high.min(max)) {
        (low, high) if low > high => Bound::Always.negated(),
        (low, high) => Bound::Number(unlinked(
            Test::NUMBER,
            offset,
            low as u64,
            mask,
            (high - low) as u64,
        )),
    };
    match op {
        Op::Eq | Op::Glob => within(value, value),
        Op::Ne => within(value, value).negated(),
        Op::Lt => within(min, value - 1),
        Op::Le => within(min, value),
        Op::Gt => within(value + 1, max),
        Op::Ge => within(value, max),
        Op::BitAnd => {
            Bound::Number(unlinked(Test::NUMBER, offset, 0, value as u64 & mask, 0)).negated()
        }
    }
}

fn match_text(test: Test, op: Op, value: &Value) -> Result<Bound, String> {
    let Value::Text(text) = value else {
        return Err(format!("so write the value in quotes: \"{value}\""));
    };
    let literal = || {
        Bound::Text(
            test,
            text.bytes()
                .map(|byte| Token::Set(ByteSet::of(byte)))
                .collect(),
        )
    };
    match op {
        Op::Eq => Ok(literal()),
        Op::Ne => Ok(literal().negated()),
        // As in perf, a pattern that starts with `!` matches what the rest does not.
        Op::Glob if text.starts_with('!') && !text.starts_with("!!") => {
            match_text(test, op, &Value::Text(text[1..].into())).map(Bound::negated)
        }
        Op::Glob => match Pattern::parse(text) {
            Ok(pattern) => Ok(Bound::Text(test, pattern.tokens().to_vec())),
            Err(error) => Err(format!("and its pattern is malformed: {error}")),
        },
        _ => Err("which takes only ==, != and ~".into()),
    }
}

/// The automaton for a pattern of at most [`Pattern::MAX_LEN`] tokens.
pub fn glob(tokens: &[Token]) -> Glob {
    let mut glob = Glob::new_zeroed();
    let mut state = 0;
    let set = |words: &mut [u64], state: usize| words[state / 64] |= 1 << (state % 64);
    for token in tokens.iter().take(Pattern::MAX_LEN) {
        match token {
            Token::Star => set(&mut glob.stars, state),
            Token::Set(bytes) => {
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
