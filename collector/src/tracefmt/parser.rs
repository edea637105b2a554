//! Compiles the C expressions of a print format.

use anyhow::{Context, Result, bail, ensure};

use super::ctype::Integer;
use super::lexer::{Token, tokenize};
use super::number::{Number, Op};
use super::put::Snippet;
use super::string::Text;
use super::{Field, FieldKind, Format};
use crate::text::printable;

/// The deepest nesting. The kernel's allocation flags reach about 20.
const MAX_DEPTH: usize = 100;
/// The most operations left to run time, which bounds the depth of evaluation too.
const MAX_OPERATIONS: usize = 1024;

/// What an expression gives.
pub enum Value {
    Number(Number),
    /// A field taken as an array of this type.
    Array(Field, Integer),
    Text(Text),
}

impl Value {
    pub fn number(self) -> Result<Number> {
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

    pub fn text(self) -> Text {
        match self {
            Self::Number(address) => Text::Pointer(address),
            Self::Array(field, _) => Text::Field(field),
            Self::Text(text) => text,
        }
    }

    fn index(self, index: Number) -> Result<Self> {
        let Self::Array(field, element) = self else {
            bail!("it indexes memory that is not a field of the record");
        };
        Ok(Self::Number(Number::element(field, element, index)))
    }
}

/// The type in a cast or a `sizeof`.
pub enum Type {
    Bool,
    Integer(Integer),
    Pointer(Option<Integer>),
    /// A typedef or structure that the format does not describe.
    Unknown,
}

pub struct Parser<'a> {
    format: &'a Format,
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    operations: usize,
    /// How many names of kernel variables and enumerators were met. Each counts as 0, as in perf.
    pub unknown_names: usize,
}

impl<'a> Parser<'a> {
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

    pub fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens.get(self.next + ahead).unwrap_or(&Token::End)
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek(0).clone();
        self.next += 1;
        token
    }

    pub fn accept(&mut self, mark: &str) -> bool {
        let found = *self.peek(0) == Token::Mark(mark);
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
            Token::String(bytes) => Ok(bytes),
            _ => bail!("a string is missing"),
        }
    }

    /// The expression after a comma.
    pub fn argument(&mut self) -> Result<Value> {
        self.expect(",")?;
        self.expression()
    }

    pub fn field(&mut self) -> Result<&'a Field> {
        let Token::Word(name) = self.take() else {
            bail!("a field's name is missing");
        };
        // In the kernel's own structure, the common fields are the members of `ent`.
        let member = (name == "ent" && self.accept(".")).then(|| self.take());
        let field = match member {
            Some(Token::Word(member)) => self.format.field(&format!("common_{member}")),
            _ => self.format.field(name),
        };
        field.with_context(|| format!("it names `{name}`, which is not a field"))
    }

    pub fn expression(&mut self) -> Result<Value> {
        let condition = self.binary(0)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let condition = match condition {
            Value::Array(..) => Number::int(1),
            other => other.number()?,
        };
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        Ok(match (then, self.nested(Self::expression)?) {
            (Value::Number(a), Value::Number(b)) => Value::Number(condition.choose(a, b)),
            (a, b) => Value::Text(Text::Choice(condition, [a.text(), b.text()].into())),
        })
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        ensure!(
            self.depth < MAX_DEPTH,
            "it nests deeper than the limit of {MAX_DEPTH}"
        );
        self.depth += 1;
        let value = parse(self)?;
        self.depth -= 1;
        self.counted(value)
    }

    fn counted(&mut self, value: Value) -> Result<Value> {
        if matches!(&value, Value::Number(number) if number.as_constant().is_none()) {
            self.operations += 1;
        }
        ensure!(
            self.operations <= MAX_OPERATIONS,
            "it has more than the limit of {MAX_OPERATIONS} operations"
        );
        Ok(value)
    }

    /// Operands joined by operators that bind more tightly than `floor`.
    fn binary(&mut self, floor: u8) -> Result<Value> {
        let mut left = self.nested(Self::unary)?;
        while let Token::Mark(mark) = self.peek(0)
            && let Some((op, strength)) = Op::parse(mark)
            && strength > floor
        {
            self.next += 1;
            let right = self.nested(|parser| parser.binary(strength))?.number()?;
            left = self.counted(Value::Number(left.number()?.binary(op, right)))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Value> {
        if let Some(kind) = self.cast_type() {
            return Ok(cast(self.nested(Self::unary)?, kind));
        }
        let &Token::Mark(mark @ ("!" | "~" | "-" | "+" | "*" | "&")) = self.peek(0) else {
            return self.postfix();
        };
        self.next += 1;
        if mark == "&" {
            ensure!(self.take() == Token::Word("REC"), "it takes an address");
            self.expect("->")?;
            return Ok(array(self.field()?));
        }
        let operand = self.nested(Self::unary)?;
        Ok(Value::Number(match mark {
            "*" => return operand.index(Number::int(0)),
            "!" => operand.number()?.binary(Op::Equal, Number::int(0)),
            "~" => operand.number()?.binary(Op::BitXor, Number::int(-1)),
            "-" => Number::int(0).binary(Op::Subtract, operand.number()?),
            _ => operand.number()?,
        }))
    }

    /// Takes `(TYPE)` if that comes next. An unknown word counts as a type when an operand follows.
    fn cast_type(&mut self) -> Option<Type> {
        if *self.peek(0) != Token::Mark("(") {
            return None;
        }
        let (kind, len) = self.type_at(1)?;
        let operand_follows = match self.peek(len + 2) {
            Token::Mark(mark) => matches!(*mark, "(" | "~" | "!"),
            token => *token != Token::End,
        };
        (operand_follows || len > 1 || !matches!(kind, Type::Unknown)).then(|| {
            self.next += len + 2;
            kind
        })
    }

    /// The type that starts `ahead` tokens on and ends before a `)`, and its length in tokens.
    pub fn type_at(&self, ahead: usize) -> Option<(Type, usize)> {
        let words: Vec<&str> = (ahead..)
            .map_while(|at| match self.peek(at) {
                Token::Word(word) => Some(*word),
                _ => None,
            })
            .collect();
        let after = ahead + words.len();
        let stars = (after..).take_while(|&at| *self.peek(at) == Token::Mark("*"));
        let stars = stars.count();
        if words.is_empty() || *self.peek(after + stars) != Token::Mark(")") {
            return None;
        }
        let kind = match (stars, Integer::named(words.iter().copied())) {
            (0, _) if matches!(words[..], ["bool" | "_Bool"]) => Type::Bool,
            (0, named) => named.map_or(Type::Unknown, Type::Integer),
            (1, named) => Type::Pointer(named),
            _ => Type::Pointer(Some(Integer::UNSIGNED_LONG)),
        };
        Some((kind, words.len() + stars))
    }

    fn postfix(&mut self) -> Result<Value> {
        let value = self.primary()?;
        if !self.accept("[") {
            return Ok(value);
        }
        let index = self.expression()?.number()?;
        self.expect("]")?;
        value.index(index)
    }

    fn primary(&mut self) -> Result<Value> {
        Ok(match self.take() {
            Token::Number(value, kind) => Value::Number(Number::constant(value, kind)),
            Token::String(bytes) => Value::Text(Text::Literal(literal(&bytes))),
            Token::Word("REC") => {
                self.expect("->")?;
                match self.field()? {
                    field if field.kind == FieldKind::Integer => Value::Number(Number::load(field)),
                    field => array(field),
                }
            }
            Token::Word(name) if self.accept("(") => {
                let value = self.call(name)?;
                self.expect(")")?;
                value
            }
            Token::Word(name) => {
                self.unknown_names += usize::from(!matches!(name, "true" | "false"));
                let value = (name == "true").into();
                Value::Number(Number::constant(value, Integer::signed(8)))
            }
            Token::Mark("(") if self.accept("{") => bail!("it has C statements"),
            Token::Mark("(") => {
                let value = self.expression()?;
                self.expect(")")?;
                value
            }
            Token::Mark(_) | Token::End => bail!("an operand is missing"),
        })
    }
}

pub fn array(field: &Field) -> Value {
    Value::Array(field.clone(), Integer::of(field))
}

fn cast(value: Value, kind: Type) -> Value {
    match (value, kind) {
        (Value::Number(n), Type::Bool) => Value::Number(n.binary(Op::NotEqual, Number::int(0))),
        (Value::Number(n), Type::Integer(kind)) => Value::Number(n.cast(kind)),
        (Value::Number(n), Type::Pointer(_)) => Value::Number(n.cast(Integer::UNSIGNED_LONG)),
        (Value::Array(field, _), Type::Pointer(Some(element))) => Value::Array(field, element),
        (value, _) => value,
    }
}

/// A format's own text, made safe as a file may hold anything. Tabs stay, and line breaks become
/// spaces, so that an event takes one line.
pub fn literal(bytes: &[u8]) -> Snippet {
    let one_line: Vec<u8> = bytes
        .iter()
        .map(|&byte| if byte == b'\n' { b' ' } else { byte })
        .collect();
    let columns: Vec<_> = one_line.split(|&b| b == b'\t').map(printable).collect();
    Snippet::new(columns.join("\t").as_bytes())
}
