//! Compiles the C expressions of a print format.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::ctype::IntegerType;
use super::lexer::{CToken, tokenize};
use super::number::{BinaryOp, IntegerExpr};
use super::put::ShortText;
use super::string::StringExpr;
use super::{Field, FieldKind, Format};
use crate::text::printable;

/// The deepest nesting. The kernel's allocation flags reach about 20.
const MAX_DEPTH: usize = 100;
/// The most operations left to run time, which bounds the depth of evaluation too.
const MAX_OPERATIONS: usize = 1024;

/// What an expression gives.
pub enum ExprValue {
    Number(IntegerExpr),
    /// A field taken as an array of this type.
    Array(Field, IntegerType),
    Text(StringExpr),
}

impl ExprValue {
    pub fn number(self) -> Result<IntegerExpr> {
        match self {
            Self::Number(number) => Ok(number),
            _ => bail!("an array or a string is used as a number"),
        }
    }

    pub fn array(self) -> Result<Field> {
        match self {
            Self::Array(field, _) => Ok(field),
            _ => bail!("it reads memory that is not a field of the record"),
        }
    }

    pub fn text(self) -> StringExpr {
        match self {
            Self::Number(address) => StringExpr::Pointer(address),
            Self::Array(field, _) => StringExpr::Field(field),
            Self::Text(text) => text,
        }
    }

    fn index(self, index: IntegerExpr) -> Result<Self> {
        let Self::Array(field, element) = self else {
            bail!("it indexes memory that is not a field of the record");
        };
        Ok(Self::Number(IntegerExpr::element(field, element, index)))
    }
}

/// The type in a cast or a `sizeof`.
pub enum CastType {
    Bool,
    Integer(IntegerType),
    Pointer(Option<IntegerType>),
    /// A typedef or structure that the format does not describe.
    Unknown,
}

pub struct PrintFmtParser<'a> {
    format: &'a Format,
    tokens: Vec<CToken<'a>>,
    next: usize,
    depth: usize,
    operations: usize,
    /// How many names of kernel variables and enumerators were met. Each counts as 0, as in perf.
    pub unknown_names: usize,
}

impl<'a> PrintFmtParser<'a> {
    pub fn new(format: &'a Format) -> Result<Self> {
        Ok(Self {
            format,
            tokens: tokenize(&format.print_fmt)?,
            next: 0,
            depth: 0,
            operations: 0,
            unknown_names: 0,
        })
    }

    pub fn peek(&self, ahead: usize) -> &CToken<'a> {
        self.tokens.get(self.next + ahead).unwrap_or(&CToken::End)
    }

    pub fn take(&mut self) -> CToken<'a> {
        let token = self.peek(0).clone();
        self.next += 1;
        token
    }

    pub fn accept(&mut self, mark: &str) -> bool {
        let found = *self.peek(0) == CToken::Mark(mark);
        self.next += usize::from(found);
        found
    }

    pub fn expect(&mut self, mark: &str) -> Result<()> {
        ensure!(
            self.accept(mark),
            "it has C syntax where `{mark}` should be"
        );
        Ok(())
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        match self.take() {
            CToken::String(bytes) => Ok(bytes),
            _ => bail!("a string is missing"),
        }
    }

    /// The expression after a comma.
    pub fn argument(&mut self) -> Result<ExprValue> {
        self.expect(",")?;
        self.expression()
    }

    pub fn field(&mut self) -> Result<&'a Field> {
        let CToken::Word(name) = self.take() else {
            bail!("a field's name is missing");
        };
        // In the kernel's own structure, the common fields are the members of `ent`.
        let member = (name == "ent" && self.accept(".")).then(|| self.take());
        let field = match member {
            Some(CToken::Word(member)) => self.format.field(&format!("common_{member}")),
            _ => self.format.field(name),
        };
        field.with_context(|| format!("it names `{name}`, which is not a field"))
    }

    pub fn expression(&mut self) -> Result<ExprValue> {
        let condition = self.binary(0)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let condition = match condition {
            ExprValue::Array(..) => IntegerExpr::int(1),
            other => other.number()?,
        };
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        Ok(match (then, self.nested(Self::expression)?) {
            (ExprValue::Number(a), ExprValue::Number(b)) => {
                ExprValue::Number(condition.choose(a, b))
            }
            (a, b) => ExprValue::Text(StringExpr::Choice(condition, [a.text(), b.text()].into())),
        })
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<ExprValue>) -> Result<ExprValue> {
        ensure!(
            self.depth < MAX_DEPTH,
            "it nests deeper than the limit of {MAX_DEPTH}"
        );
        self.depth += 1;
        let value = parse(self)?;
        self.depth -= 1;
        self.counted(value)
    }

    fn counted(&mut self, value: ExprValue) -> Result<ExprValue> {
        if matches!(&value, ExprValue::Number(number) if number.as_constant().is_none()) {
            self.operations += 1;
        }
        ensure!(
            self.operations <= MAX_OPERATIONS,
            "it has more than the limit of {MAX_OPERATIONS} operations"
        );
        Ok(value)
    }

    /// Operands joined by operators that bind more tightly than `floor`.
    fn binary(&mut self, floor: u8) -> Result<ExprValue> {
        let mut left = self.nested(Self::unary)?;
        while let CToken::Mark(mark) = self.peek(0)
            && let Some((op, strength)) = BinaryOp::parse(mark)
            && strength > floor
        {
            self.next += 1;
            let right = self.nested(|parser| parser.binary(strength))?.number()?;
            left = self.counted(ExprValue::Number(left.number()?.binary(op, right)))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<ExprValue> {
        if let Some(kind) = self.cast_type() {
            return Ok(cast(self.nested(Self::unary)?, kind));
        }
        let &CToken::Mark(mark @ ("!" | "~" | "-" | "+" | "*" | "&")) = self.peek(0) else {
            return self.postfix();
        };
        self.next += 1;
        if mark == "&" {
            ensure!(self.take() == CToken::Word("REC"), "it takes an address");
            self.expect("->")?;
            return Ok(array(self.field()?));
        }
        let (operand, int) = (self.nested(Self::unary)?, IntegerExpr::int);
        Ok(ExprValue::Number(match mark {
            "*" => return operand.index(int(0)),
            "!" => operand.number()?.binary(BinaryOp::Equal, int(0)),
            "~" => operand.number()?.binary(BinaryOp::BitXor, int(-1)),
            "-" => int(0).binary(BinaryOp::Subtract, operand.number()?),
            _ => operand.number()?,
        }))
    }

    /// Takes `(TYPE)` if that comes next. An unknown word counts as a type when an operand follows.
    fn cast_type(&mut self) -> Option<CastType> {
        if *self.peek(0) != CToken::Mark("(") {
            return None;
        }
        let (kind, len) = self.type_at(1)?;
        let operand_follows = match self.peek(len + 2) {
            CToken::Mark(mark) => matches!(*mark, "(" | "~" | "!"),
            token => *token != CToken::End,
        };
        (operand_follows || len > 1 || !matches!(kind, CastType::Unknown)).then(|| {
            self.next += len + 2;
            kind
        })
    }

    /// The type that starts `ahead` tokens on and ends before a `)`, and its length in tokens.
    pub fn type_at(&self, ahead: usize) -> Option<(CastType, usize)> {
        let words: Vec<&str> = (ahead..)
            .map_while(|at| match self.peek(at) {
                CToken::Word(word) => Some(*word),
                _ => None,
            })
            .collect();
        let after = ahead + words.len();
        let stars = (after..).take_while(|&at| *self.peek(at) == CToken::Mark("*"));
        let stars = stars.count();
        if words.is_empty() || *self.peek(after + stars) != CToken::Mark(")") {
            return None;
        }
        let kind = match (stars, IntegerType::named(words.iter().copied())) {
            (0, _) if matches!(words[..], ["bool" | "_Bool"]) => CastType::Bool,
            (0, named) => named.map_or(CastType::Unknown, CastType::Integer),
            (1, named) => CastType::Pointer(named),
            _ => CastType::Pointer(Some(IntegerType::UNSIGNED_LONG)),
        };
        Some((kind, words.len() + stars))
    }

    fn postfix(&mut self) -> Result<ExprValue> {
        let value = self.primary()?;
        if !self.accept("[") {
            return Ok(value);
        }
        let index = self.expression()?.number()?;
        self.expect("]")?;
        value.index(index)
    }

    fn primary(&mut self) -> Result<ExprValue> {
        Ok(match self.take() {
            CToken::Number(value, kind) => ExprValue::Number(IntegerExpr::constant(value, kind)),
            CToken::String(bytes) => ExprValue::Text(StringExpr::Literal(literal(&bytes))),
            CToken::Word("REC") => {
                self.expect("->")?;
                match self.field()? {
                    field if field.kind == FieldKind::Integer => {
                        ExprValue::Number(IntegerExpr::load(field))
                    }
                    field => array(field),
                }
            }
            CToken::Word(name) if self.accept("(") => {
                let value = self.call(name)?;
                self.expect(")")?;
                value
            }
            CToken::Word(name) => {
                self.unknown_names += usize::from(!matches!(name, "true" | "false"));
                let value = (name == "true").into();
                ExprValue::Number(IntegerExpr::constant(value, IntegerType::signed(8)))
            }
            CToken::Mark("(") if self.accept("{") => bail!("it has C statements"),
            CToken::Mark("(") => {
                let value = self.expression()?;
                self.expect(")")?;
                value
            }
            CToken::Mark(_) | CToken::End => bail!("an operand is missing"),
        })
    }
}

pub fn array(field: &Field) -> ExprValue {
    ExprValue::Array(field.clone(), IntegerType::of(field))
}

fn cast(value: ExprValue, kind: CastType) -> ExprValue {
    match (value, kind) {
        (ExprValue::Number(n), CastType::Bool) => {
            ExprValue::Number(n.binary(BinaryOp::NotEqual, IntegerExpr::int(0)))
        }
        (ExprValue::Number(n), CastType::Integer(kind)) => ExprValue::Number(n.cast(kind)),
        (ExprValue::Number(n), CastType::Pointer(_)) => {
            ExprValue::Number(n.cast(IntegerType::UNSIGNED_LONG))
        }
        (ExprValue::Array(field, _), CastType::Pointer(Some(element))) => {
            ExprValue::Array(field, element)
        }
        (value, _) => value,
    }
}

/// A format's own text, made safe as a file may hold anything. Tabs stay, and line breaks become
/// spaces, so that an event takes one line.
pub fn literal(bytes: &[u8]) -> ShortText {
    let column = |text: &[u8]| text.split(|&b| b == b'\n').map(printable).join(" ");
    let line = bytes.split(|&b| b == b'\t').map(column).join("\t");
    ShortText::new(line.as_bytes())
}
