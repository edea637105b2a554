//! A print format, compiled once and run on each record.

use anyhow::{Result, bail, ensure};

use super::ctype::IntegerType;
use super::lexer::CToken;
use super::number::IntegerExpr;
use super::parser::{PrintFmtParser, literal};
use super::pointer::PointerFormat;
use super::printf::{ConversionSpec, MAX_WIDTH, PrintfFlags, Radix, take_while};
use super::put::{self, ShortText};
use super::string::StringExpr;
use super::values::FieldValues;
use super::{Format, KernelAddresses, SPAN_SYSTEM};

/// The most conversions in one format.
const MAX_CONVERSIONS: usize = 256;

/// Prints the records of one tracepoint.
#[derive(Clone, Debug)]
pub struct TracepointPrinter {
    /// The compiled print format, or why there is none.
    program: Result<CompiledPrintFmt, String>,
    values: FieldValues,
}

#[derive(Clone, Debug)]
struct CompiledPrintFmt {
    steps: Vec<(ShortText, PrintStep)>,
    tail: ShortText,
}

/// The first three are the plain conversions that make up most formats.
#[derive(Clone, Debug)]
enum PrintStep {
    Signed(IntegerExpr, IntegerType),
    Unsigned(IntegerExpr, IntegerType),
    Hex(IntegerExpr, IntegerType, usize),
    /// A span's `duration`, with a unit. A print format cannot ask for one, so perf shows nanoseconds.
    Duration(IntegerExpr),
    Laid(Box<Conversion>),
}

#[derive(Clone, Debug)]
struct Conversion {
    layout: PrintfFlags,
    width: Option<IntegerExpr>,
    precision: Option<IntegerExpr>,
    argument: PrintArgument,
}

#[derive(Clone, Debug)]
enum PrintArgument {
    Integer(IntegerExpr, IntegerType, Radix),
    Char(IntegerExpr),
    Text(StringExpr),
    Pointer(PointerFormat),
}

impl TracepointPrinter {
    pub fn new(format: &Format) -> Self {
        Self {
            program: CompiledPrintFmt::compile(format).map_err(|error| error.to_string()),
            values: FieldValues::new(format),
        }
    }

    /// Why records print as `field=value`, if the print format cannot be evaluated.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.program.as_ref().err().map(String::as_str)
    }

    /// Appends `record` as one line's worth of text that is safe for a terminal.
    pub fn print(&self, record: &[u8], kernel: &mut dyn KernelAddresses, out: &mut Vec<u8>) {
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

impl CompiledPrintFmt {
    fn compile(format: &Format) -> Result<Self> {
        let mut parser = PrintFmtParser::new(format)?;
        let template = parser.string()?;
        let mut rest = template.strip_suffix(b"\n").unwrap_or(&template);
        let (mut steps, mut text) = (Vec::new(), Vec::new());
        loop {
            text.extend(take_while(&mut rest, |&byte| byte != b'%'));
            if rest.split_off_first().is_none() {
                break;
            }
            let spec = ConversionSpec::parse(&mut rest)?;
            if spec.letter == b'%' {
                text.push(b'%');
                continue;
            }
            ensure!(
                steps.len() < MAX_CONVERSIONS,
                "it has more than the limit of {MAX_CONVERSIONS} conversions"
            );
            // Every span's format ends in `duration=%llu%s`.
            let is_duration =
                format.system == SPAN_SYSTEM && text.ends_with(b"duration=") && rest == b"%s";
            let step = match Conversion::compile(&spec, &mut parser)?.into_step() {
                PrintStep::Unsigned(n, _) if is_duration => PrintStep::Duration(n),
                step => step,
            };
            steps.push((literal(&std::mem::take(&mut text)), step));
        }
        ensure!(
            matches!(parser.take(), CToken::End | CToken::Mark(",")),
            "it has C syntax after an argument"
        );
        let tail = literal(&text);
        Ok(Self { steps, tail })
    }

    fn run(
        &self,
        out: &mut Vec<u8>,
        record: &[u8],
        kernel: &mut dyn KernelAddresses,
    ) -> Option<()> {
        for (text, step) in &self.steps {
            text.put(out);
            match step {
                PrintStep::Signed(n, kind) => {
                    put::signed(out, kind.convert(n.eval(record)?) as i64)
                }
                PrintStep::Unsigned(n, kind) => put::decimal(out, n.eval(record)? & kind.mask(), 1),
                PrintStep::Hex(n, kind, digits) => {
                    put::hex(out, n.eval(record)? & kind.mask(), *digits)
                }
                PrintStep::Duration(n) => put::duration(out, n.eval(record)?),
                PrintStep::Laid(conversion) => conversion.put(out, record, kernel)?,
            }
        }
        self.tail.put(out);
        Some(())
    }
}

impl Conversion {
    fn compile(spec: &ConversionSpec, parser: &mut PrintFmtParser) -> Result<Self> {
        let mut star = |starred: bool| starred.then(|| parser.argument()?.number()).transpose();
        let (width, precision) = (star(spec.starred[0])?, star(spec.starred[1])?);
        let value = parser.argument()?;
        let argument = match spec.letter {
            b's' => PrintArgument::Text(value.text()),
            b'c' => PrintArgument::Char(value.number()?),
            b'p' => PrintArgument::Pointer(PointerFormat::compile(spec.extension, value)?),
            _ => PrintArgument::integer(spec, value.number()?)?,
        };
        Ok(Self {
            layout: spec.layout,
            width,
            precision,
            argument,
        })
    }

    fn into_step(self) -> PrintStep {
        let PrintfFlags { zeros, width, .. } = self.layout;
        let zero_filled = PrintfFlags {
            zeros,
            width: if zeros { width } else { 0 },
            ..PrintfFlags::default()
        };
        let plain = self.layout == zero_filled && self.width.is_none() && self.precision.is_none();
        match self.argument {
            PrintArgument::Integer(n, kind, Radix::Hex) if plain => PrintStep::Hex(n, kind, width),
            PrintArgument::Integer(n, kind, Radix::Signed) if plain && !zeros => {
                PrintStep::Signed(n, kind)
            }
            PrintArgument::Integer(n, kind, Radix::Unsigned) if plain && !zeros => {
                PrintStep::Unsigned(n, kind)
            }
            _ => PrintStep::Laid(self.into()),
        }
    }

    fn layout(&self, record: &[u8]) -> Option<PrintfFlags> {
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

    fn put(
        &self,
        out: &mut Vec<u8>,
        record: &[u8],
        kernel: &mut dyn KernelAddresses,
    ) -> Option<()> {
        let (layout, start) = (self.layout(record)?, out.len());
        match &self.argument {
            PrintArgument::Integer(number, kind, radix) => {
                layout.integer(out, *radix, kind.convert(number.eval(record)?));
            }
            PrintArgument::Char(number) => match number.eval(record)? as u8 {
                0 => {}
                byte => put::text(out, &[byte]),
            },
            PrintArgument::Text(text) => {
                text.put(out, record, kernel, layout.precision.unwrap_or(usize::MAX))?;
            }
            PrintArgument::Pointer(pointer) => {
                return pointer.put(out, record, layout.width, kernel);
            }
        }
        layout.pad(out, start);
        Some(())
    }
}

impl PrintArgument {
    fn integer(spec: &ConversionSpec, number: IntegerExpr) -> Result<Self> {
        let radix = match spec.letter {
            b'd' | b'i' => Radix::Signed,
            b'u' => Radix::Unsigned,
            b'o' => Radix::Octal,
            b'x' => Radix::Hex,
            b'X' => Radix::UpperHex,
            other => bail!("it uses %{}", other.escape_ascii()),
        };
        let kind = match radix {
            Radix::Signed => IntegerType::signed(spec.size),
            // As in perf, a narrow field that is negative shows only its own bits.
            _ if number.is_field() => IntegerType::unsigned(spec.size.min(number.kind.size)),
            _ => IntegerType::unsigned(spec.size),
        };
        Ok(Self::Integer(number, kind, radix))
    }
}
