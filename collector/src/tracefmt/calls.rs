//! The functions and macros that print formats call.

use anyhow::{Context, Result, bail};

use super::Field;
use super::ctype::IntegerType;
use super::lexer::CToken;
use super::number::{BinaryOp, IntegerExpr};
use super::parser::{CastType, ExprValue, PrintFmtParser, array, literal};
use super::string::{FlagNames, StringExpr};

const NANOSECONDS: i32 = 1_000_000_000;

impl PrintFmtParser<'_> {
    /// Compiles a call of `name`, from after its `(` up to its `)`.
    pub fn call(&mut self, name: &str) -> Result<ExprValue> {
        Ok(match &*name.replace("__get_rel_", "__get_") {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => array(self.field()?),
            "__get_dynamic_array_len" => {
                ExprValue::Number(IntegerExpr::length(self.field()?.clone()))
            }
            "__get_bitmask" | "__get_cpumask" => {
                ExprValue::Text(StringExpr::Bitmask(self.field()?.clone()))
            }
            "__print_flags" | "__print_flags_u64" => ExprValue::Text(self.flags()?),
            "__print_symbolic" | "__print_symbolic_u64" => ExprValue::Text(StringExpr::Symbolic(
                self.expression()?.number()?,
                self.names()?,
            )),
            "__print_hex" => ExprValue::Text(self.hex(b" ")?),
            "__print_hex_str" => ExprValue::Text(self.hex(b"")?),
            "__print_array" => {
                let (data, count) = self.field_and_count()?;
                ExprValue::Text(StringExpr::Array(data, count, self.element()?))
            }
            "__print_dynamic_array" => {
                let data = self.field()?.clone();
                ExprValue::Text(whole_array(data, self.element()?))
            }
            "__print_ns_to_secs" => self.by_second(BinaryOp::Divide)?,
            "__print_ns_without_secs" => self.by_second(BinaryOp::Remainder)?,
            "__builtin_expect" => self.first_of_two()?,
            "__trace_print_untrusted_str" => {
                self.expression()?;
                self.expect(",")?;
                self.first_of_two()?
            }
            "sizeof" => ExprValue::Number(IntegerExpr::constant(
                self.size()?,
                IntegerType::UNSIGNED_LONG,
            )),
            _ => bail!("it calls the kernel's {name}()"),
        })
    }

    fn first_of_two(&mut self) -> Result<ExprValue> {
        let first = self.expression()?;
        self.argument()?;
        Ok(first)
    }

    fn by_second(&mut self, op: BinaryOp) -> Result<ExprValue> {
        let time = self.expression()?.number()?;
        Ok(ExprValue::Number(
            time.binary(op, IntegerExpr::int(NANOSECONDS)),
        ))
    }

    fn flags(&mut self) -> Result<StringExpr> {
        let value = self.expression()?.number()?;
        self.expect(",")?;
        let separator = literal(&self.string()?);
        Ok(StringExpr::Flags(value, separator, self.names()?))
    }

    /// A list of `{VALUE, "NAME"}`. Entries that end it, or that depend on an enumerator which the
    /// kernel left unresolved, are dropped: their values then print as numbers.
    fn names(&mut self) -> Result<FlagNames> {
        let mut names = FlagNames::new();
        while self.accept(",") && self.accept("{") {
            if self.accept("}") {
                continue;
            }
            let unknown_before = self.unknown_names;
            let value = self.expression()?.number()?.as_constant();
            let value = value.context("a value in a table of names is not constant")?;
            if let ExprValue::Text(StringExpr::Literal(name)) = self.argument()?
                && self.unknown_names == unknown_before
            {
                names.push((value, name));
            }
            self.expect("}")?;
        }
        Ok(names)
    }

    fn hex(&mut self, separator: &'static [u8]) -> Result<StringExpr> {
        let (data, len) = self.field_and_count()?;
        Ok(StringExpr::Hex(data, len, separator))
    }

    fn field_and_count(&mut self) -> Result<(Field, IntegerExpr)> {
        Ok((self.expression()?.array()?, self.argument()?.number()?))
    }

    /// The argument that gives the size of an array's elements.
    fn element(&mut self) -> Result<IntegerType> {
        match self.argument()?.number()?.as_constant() {
            Some(size @ (1 | 2 | 4 | 8)) => Ok(IntegerType::unsigned(size as usize)),
            _ => bail!("an array's elements are not of 1, 2, 4 or 8 bytes"),
        }
    }

    fn size(&mut self) -> Result<u64> {
        let size = match self.type_at(0).map(|(kind, _)| kind) {
            Some(CastType::Bool) => 1,
            Some(CastType::Integer(kind)) => kind.size,
            Some(CastType::Pointer(_)) => 8,
            Some(CastType::Unknown) => bail!("it needs the size of one of the kernel's types"),
            None => match self.expression()? {
                ExprValue::Number(number) => return Ok(number.kind.size as u64),
                other => return Ok(other.array()?.size as u64),
            },
        };
        while *self.peek(0) != CToken::Mark(")") {
            self.take();
        }
        Ok(size as u64)
    }
}

/// All of a dynamic array. Bytes are a buffer's contents, which read best in hexadecimal.
fn whole_array(data: Field, element: IntegerType) -> StringExpr {
    let len = IntegerExpr::length(data.clone());
    match element.size {
        1 => StringExpr::Hex(data, len, b" "),
        _ => StringExpr::Array(data, len, element),
    }
}
