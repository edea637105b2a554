//! The functions and macros that print formats call.

use anyhow::{Context, Result, bail};

use super::Field;
use super::ctype::Integer;
use super::lexer::Token;
use super::number::{Number, Op};
use super::parser::{Parser, Type, Value, array, literal};
use super::string::{Names, Text};

const NANOSECONDS: i32 = 1_000_000_000;

impl Parser<'_> {
    /// Compiles a call of `name`, from after its `(` up to its `)`.
    pub fn call(&mut self, name: &str) -> Result<Value> {
        Ok(match &*name.replace("__get_rel_", "__get_") {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => array(self.field()?),
            "__get_dynamic_array_len" => Value::Number(Number::length(self.field()?.clone())),
            "__get_bitmask" | "__get_cpumask" => Value::Text(Text::Bitmask(self.field()?.clone())),
            "__print_flags" | "__print_flags_u64" => Value::Text(self.flags()?),
            "__print_symbolic" | "__print_symbolic_u64" => {
                Value::Text(Text::Symbolic(self.expression()?.number()?, self.names()?))
            }
            "__print_hex" => Value::Text(self.hex(b" ")?),
            "__print_hex_str" => Value::Text(self.hex(b"")?),
            "__print_array" => Value::Text(Text::Array {
                data: self.expression()?.array()?,
                count: self.argument()?.number()?,
                element: self.element()?,
            }),
            "__print_dynamic_array" => {
                let data = self.field()?.clone();
                Value::Text(whole_array(data, self.element()?))
            }
            "__print_ns_to_secs" => self.by_second(Op::Divide)?,
            "__print_ns_without_secs" => self.by_second(Op::Remainder)?,
            "__builtin_expect" => self.first_of_two()?,
            "__trace_print_untrusted_str" => {
                self.expression()?;
                self.expect(",")?;
                self.first_of_two()?
            }
            "sizeof" => Value::Number(Number::constant(self.size()?, Integer::UNSIGNED_LONG)),
            _ => bail!("it calls the kernel's {name}()"),
        })
    }

    fn first_of_two(&mut self) -> Result<Value> {
        let first = self.expression()?;
        self.argument()?;
        Ok(first)
    }

    fn by_second(&mut self, op: Op) -> Result<Value> {
        let time = self.expression()?.number()?;
        Ok(Value::Number(time.binary(op, Number::int(NANOSECONDS))))
    }

    fn flags(&mut self) -> Result<Text> {
        let value = self.expression()?.number()?;
        self.expect(",")?;
        Ok(Text::Flags {
            value,
            separator: literal(&self.string()?),
            names: self.names()?,
        })
    }

    /// A list of `{VALUE, "NAME"}`. Entries that end it, or that depend on an enumerator which the
    /// kernel left unresolved, are dropped: their values then print as numbers.
    fn names(&mut self) -> Result<Names> {
        let mut names = Names::new();
        while self.accept(",") && self.accept("{") {
            if self.accept("}") {
                continue;
            }
            let unknown_before = self.unknown_names;
            let value = self.expression()?.number()?.as_constant();
            let value = value.context("a value in a table of names is not constant")?;
            if let Value::Text(Text::Literal(name)) = self.argument()?
                && self.unknown_names == unknown_before
            {
                names.push((value, name));
            }
            self.expect("}")?;
        }
        Ok(names)
    }

    fn hex(&mut self, separator: &'static [u8]) -> Result<Text> {
        Ok(Text::Hex {
            data: self.expression()?.array()?,
            len: self.argument()?.number()?,
            separator,
        })
    }

    /// The argument that gives the size of an array's elements.
    fn element(&mut self) -> Result<Integer> {
        match self.argument()?.number()?.as_constant() {
            Some(size @ (1 | 2 | 4 | 8)) => Ok(Integer::unsigned(size as usize)),
            _ => bail!("an array's elements are not of 1, 2, 4 or 8 bytes"),
        }
    }

    fn size(&mut self) -> Result<u64> {
        let size = match self.type_at(0).map(|(kind, _)| kind) {
            Some(Type::Bool) => 1,
            Some(Type::Integer(kind)) => kind.size,
            Some(Type::Pointer(_)) => 8,
            Some(Type::Unknown) => bail!("it needs the size of one of the kernel's types"),
            None => match self.expression()? {
                Value::Number(number) => return Ok(number.kind.size as u64),
                other => return Ok(other.array()?.size as u64),
            },
        };
        while *self.peek(0) != Token::Mark(")") {
            self.take();
        }
        Ok(size as u64)
    }
}

/// All of a dynamic array. Bytes are a buffer's contents, which read best in hexadecimal.
fn whole_array(data: Field, element: Integer) -> Text {
    let len = Number::length(data.clone());
    match element.size {
        1 => Text::Hex {
            data,
            len,
            separator: b" ",
        },
        _ => Text::Array {
            data,
            count: len,
            element,
        },
    }
}
