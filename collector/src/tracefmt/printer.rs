//! A print format, compiled once and run on each record.

use anyhow::{Result, bail, ensure};

use super::ctype::Integer;
use super::lexer::Token;
use super::number::Number;
use super::parser::{Parser, literal};
use super::pointer::Pointer;
use super::printf::{Layout, MAX_WIDTH, Radix, Spec, take_while};
use super::put::{self, Snippet};
use super::string::Text;
use super::values::Values;
use super::{Format, Kernel};

/// The most conversions in one format.
const MAX_CONVERSIONS: usize = 256;

/// Prints the records of one tracepoint.
#[derive(Clone, Debug)]
pub struct Printer {
    /// The compiled print format, or why there is none.
    program: Result<Program, String>,
    values: Values,
}

#[derive(Clone, Debug)]
struct Program {
    steps: Vec<(Snippet, Step)>,
    tail: Snippet,
}

/// The first three are the plain conversions that make up most formats.
#[derive(Clone, Debug)]
enum Step {
    Signed(Number, Integer),
    Unsigned(Number, Integer),
    Hex(Number, Integer, usize),
    Laid(Box<Conversion>),
}

#[derive(Clone, Debug)]
struct Conversion {
    layout: Layout,
    width: Option<Number>,
    precision: Option<Number>,
    argument: Argument,
}

#[derive(Clone, Debug)]
enum Argument {
    Integer(Number, Integer, Radix),
    Char(Number),
    Text(Text),
    Pointer(Pointer),
}

impl Printer {
    pub fn new(format: &Format) -> Self {
        Self {
            program: Program::compile(format).map_err(|error| error.to_string()),
            values: Values::new(format),
        }
    }

    /// Why records print as `field=value`, if the print format cannot be evaluated.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.program.as_ref().err().map(String::as_str)
    }

    /// Appends `record` as one line's worth of text that is safe for a terminal.
    pub fn print(&self, record: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        let start = out.len();
        let program = self.program.as_ref().ok();
        if program.and_then(|p| p.run(out, record, kernel)).is_none() {
            out.truncate(start);
            self.values.plain(out, record);
        }
    }

    /// Appends the fields of `record`, without the common ones, as a JSON object.
    pub fn json(&self, record: &[u8], out: &mut Vec<u8>) {
        self.values.json(out, record);
    }
}

impl Program {
    fn compile(format: &Format) -> Result<Self> {
        let mut parser = Parser::new(format)?;
        let template = parser.string()?;
        let mut rest = template.strip_suffix(b"\n").unwrap_or(&template);
        let (mut steps, mut text) = (Vec::new(), Vec::new());
        loop {
            text.extend(take_while(&mut rest, |&byte| byte != b'%'));
            if rest.split_off_first().is_none() {
                break;
            }
            let spec = Spec::parse(&mut rest)?;
            if spec.letter == b'%' {
                text.push(b'%');
                continue;
            }
            ensure!(
                steps.len() < MAX_CONVERSIONS,
                "it has more than the limit of {MAX_CONVERSIONS} conversions"
            );
            let step = Conversion::compile(&spec, &mut parser)?.into_step();
            steps.push((literal(&std::mem::take(&mut text)), step));
        }
        ensure!(
            matches!(parser.take(), Token::End | Token::Mark(",")),
            "it has C syntax after an argument"
        );
        let tail = literal(&text);
        Ok(Self { steps, tail })
    }

    fn run(&self, out: &mut Vec<u8>, record: &[u8], kernel: &mut dyn Kernel) -> Option<()> {
        for (text, step) in &self.steps {
            text.put(out);
            match step {
                Step::Signed(n, kind) => put::signed(out, kind.convert(n.eval(record)?) as i64),
                Step::Unsigned(n, kind) => put::decimal(out, n.eval(record)? & kind.mask(), 1),
                Step::Hex(n, kind, digits) => put::hex(out, n.eval(record)? & kind.mask(), *digits),
                Step::Laid(conversion) => conversion.put(out, record, kernel)?,
            }
        }
        self.tail.put(out);
        Some(())
    }
}

impl Conversion {
    fn compile(spec: &Spec, parser: &mut Parser) -> Result<Self> {
        let mut star = |starred: bool| starred.then(|| parser.argument()?.number()).transpose();
        let (width, precision) = (star(spec.starred[0])?, star(spec.starred[1])?);
        let value = parser.argument()?;
        let argument = match spec.letter {
            b's' => Argument::Text(value.text()),
            b'c' => Argument::Char(value.number()?),
            b'p' => Argument::Pointer(Pointer::compile(spec.extension, value)?),
            _ => Argument::integer(spec, value.number()?)?,
        };
        Ok(Self {
            layout: spec.layout,
            width,
            precision,
            argument,
        })
    }

    fn into_step(self) -> Step {
        let Layout { zeros, width, .. } = self.layout;
        let zero_filled = Layout {
            zeros,
            width: if zeros { width } else { 0 },
            ..Layout::default()
        };
        let plain = self.layout == zero_filled && self.width.is_none() && self.precision.is_none();
        match self.argument {
            Argument::Integer(n, kind, Radix::Hex) if plain => Step::Hex(n, kind, width),
            Argument::Integer(n, kind, Radix::Signed) if plain && !zeros => Step::Signed(n, kind),
            Argument::Integer(n, kind, Radix::Unsigned) if plain && !zeros => {
                Step::Unsigned(n, kind)
            }
            _ => Step::Laid(self.into()),
        }
    }

    fn layout(&self, record: &[u8]) -> Option<Layout> {
        let mut layout = self.layout;
        if let Some(width) = &self.width {
            let width = width.eval(record)? as i32;
            layout.left |= width < 0;
            layout.width = MAX_WIDTH.min(width.unsigned_abs() as usize);
        }
        if let Some(precision) = &self.precision {
            let precision = usize::try_from(precision.eval(record)? as i32).ok();
            layout.precision = precision.map(|precision| precision.min(MAX_WIDTH));
        }
        Some(layout)
    }

    fn put(&self, out: &mut Vec<u8>, record: &[u8], kernel: &mut dyn Kernel) -> Option<()> {
        let (layout, start) = (self.layout(record)?, out.len());
        match &self.argument {
            Argument::Integer(number, kind, radix) => {
                layout.integer(out, *radix, kind.convert(number.eval(record)?));
            }
            Argument::Char(number) => match number.eval(record)? as u8 {
                0 => {}
                byte => put::text(out, &[byte]),
            },
            Argument::Text(text) => {
                text.put(out, record, kernel, layout.precision.unwrap_or(usize::MAX))?;
            }
            Argument::Pointer(pointer) => return pointer.put(out, record, layout.width, kernel),
        }
        layout.pad(out, start);
        Some(())
    }
}

impl Argument {
    fn integer(spec: &Spec, number: Number) -> Result<Self> {
        let radix = match spec.letter {
            b'd' | b'i' => Radix::Signed,
            b'u' => Radix::Unsigned,
            b'o' => Radix::Octal,
            b'x' => Radix::Hex,
            b'X' => Radix::UpperHex,
            other => bail!("it uses %{}", other.escape_ascii()),
        };
        let kind = match radix {
            Radix::Signed => Integer::signed(spec.size),
            // As in perf, a narrow field that is negative shows only its own bits.
            _ if number.is_field() => Integer::unsigned(spec.size.min(number.kind.size)),
            _ => Integer::unsigned(spec.size),
        };
        Ok(Self::Integer(number, kind, radix))
    }
}
