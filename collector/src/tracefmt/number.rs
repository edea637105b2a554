//! Integer expressions over a record. Constant parts are folded as the tree is built.

use super::ctype::IntegerType;
use super::{Field, FieldKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl BinaryOp {
    /// The binary operator that `mark` spells, and how tightly it binds.
    pub fn parse(mark: &str) -> Option<(Self, u8)> {
        Some(match mark {
            "*" => (Self::Multiply, 10),
            "/" => (Self::Divide, 10),
            "%" => (Self::Remainder, 10),
            "+" => (Self::Add, 9),
            "-" => (Self::Subtract, 9),
            "<<" => (Self::ShiftLeft, 8),
            ">>" => (Self::ShiftRight, 8),
            "<" => (Self::Less, 7),
            "<=" => (Self::LessOrEqual, 7),
            ">" => (Self::Greater, 7),
            ">=" => (Self::GreaterOrEqual, 7),
            "==" => (Self::Equal, 6),
            "!=" => (Self::NotEqual, 6),
            "&" => (Self::BitAnd, 5),
            "^" => (Self::BitXor, 4),
            "|" => (Self::BitOr, 3),
            "&&" => (Self::And, 2),
            "||" => (Self::Or, 1),
            _ => return None,
        })
    }

    /// Division by zero and overlong shifts, which C leaves undefined, give 0.
    fn apply(self, kind: IntegerType, left: u64, right: u64) -> u64 {
        let wide = |value| match kind.convert(value) {
            value if kind.signed => i128::from(value as i64),
            value => i128::from(value),
        };
        match self {
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide => wide(left).checked_div(wide(right)).unwrap_or(0) as u64,
            Self::Remainder => wide(left).checked_rem(wide(right)).unwrap_or(0) as u64,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::ShiftLeft | Self::ShiftRight if right >= 64 => 0,
            Self::ShiftLeft => left << right,
            Self::ShiftRight => (wide(left) >> right) as u64,
            Self::Less => (wide(left) < wide(right)).into(),
            Self::LessOrEqual => (wide(left) <= wide(right)).into(),
            Self::Greater => (wide(left) > wide(right)).into(),
            Self::GreaterOrEqual => (wide(left) >= wide(right)).into(),
            Self::Equal => (wide(left) == wide(right)).into(),
            Self::NotEqual => (wide(left) != wide(right)).into(),
            Self::BitAnd => left & right,
            Self::BitXor => left ^ right,
            Self::BitOr => left | right,
            Self::And => (left != 0 && right != 0).into(),
            Self::Or => (left != 0 || right != 0).into(),
        }
    }
}

/// An expression and its C type.
#[derive(Clone, Debug)]
pub struct IntegerExpr {
    pub kind: IntegerType,
    node: ExprNode,
}

#[derive(Clone, Debug)]
enum ExprNode {
    Constant(u64),
    /// The integer at this offset.
    Load(usize),
    /// The same, in a fixed array.
    Item(usize),
    /// The length in bytes of a dynamic field.
    Length(Box<Field>),
    Element(Box<(Field, IntegerExpr)>),
    Cast(Box<IntegerExpr>),
    /// An operator, the type it works in, and its operands.
    Binary(BinaryOp, IntegerType, Box<[IntegerExpr; 2]>),
    /// A condition, and the values when it holds and when not.
    Choice(Box<[IntegerExpr; 3]>),
}

impl IntegerExpr {
    fn new(kind: IntegerType, node: ExprNode) -> Self {
        Self { kind, node }
    }

    pub fn constant(value: u64, kind: IntegerType) -> Self {
        Self::new(kind, ExprNode::Constant(value))
    }

    pub fn int(value: i32) -> Self {
        Self::constant(value as u64, IntegerType::INT)
    }

    pub fn load(field: &Field) -> Self {
        Self::new(IntegerType::of(field), ExprNode::Load(field.offset))
    }

    pub fn length(field: Field) -> Self {
        Self::new(IntegerType::unsigned(4), ExprNode::Length(field.into()))
    }

    pub fn element(array: Field, kind: IntegerType, index: Self) -> Self {
        let count = (array.size / kind.size.max(1)) as u64;
        match index.as_constant() {
            Some(index) if array.kind == FieldKind::Array && index < count => Self::new(
                kind,
                ExprNode::Item(array.offset + index as usize * kind.size),
            ),
            _ => Self::new(kind, ExprNode::Element((array, index).into())),
        }
    }

    pub fn cast(self, kind: IntegerType) -> Self {
        match self.node {
            ExprNode::Constant(value) => Self::constant(kind.convert(value), kind),
            ExprNode::Load(_) if self.kind.size == kind.size => Self::new(kind, self.node),
            _ => Self::new(kind, ExprNode::Cast(self.into())),
        }
    }

    pub fn binary(self, op: BinaryOp, right: Self) -> Self {
        use BinaryOp::*;
        let within = match op {
            ShiftLeft | ShiftRight => self.kind.common(IntegerType::INT),
            _ => self.kind.common(right.kind),
        };
        let kind = match op {
            Less | LessOrEqual | Greater | GreaterOrEqual => IntegerType::INT,
            Equal | NotEqual | And | Or => IntegerType::INT,
            _ => within,
        };
        match self.as_constant().zip(right.as_constant()) {
            Some((left, right)) => Self::constant(op.apply(within, left, right), kind),
            None => Self::new(kind, ExprNode::Binary(op, within, [self, right].into())),
        }
    }

    pub fn choose(self, then: Self, otherwise: Self) -> Self {
        let kind = then.kind.common(otherwise.kind);
        match self.as_constant() {
            Some(0) => otherwise.cast(kind),
            Some(_) => then.cast(kind),
            None => Self::new(kind, ExprNode::Choice([self, then, otherwise].into())),
        }
    }

    pub fn is_field(&self) -> bool {
        matches!(self.node, ExprNode::Load(_))
    }

    pub fn as_constant(&self) -> Option<u64> {
        match self.node {
            ExprNode::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The value, or `None` if it needs bytes that `record` does not have.
    #[inline]
    pub fn eval(&self, record: &[u8]) -> Option<u64> {
        match self.node {
            ExprNode::Load(offset) | ExprNode::Item(offset) => self.kind.read(record, offset),
            ExprNode::Constant(value) => Some(value),
            _ => self.compute(record),
        }
    }

    fn compute(&self, record: &[u8]) -> Option<u64> {
        match &self.node {
            ExprNode::Constant(_) | ExprNode::Load(_) | ExprNode::Item(_) => self.eval(record),
            ExprNode::Length(field) => Some(field.bytes(record)?.len() as u64),
            ExprNode::Element(element) => {
                let (array, index) = &**element;
                let offset = (index.eval(record)? as usize).checked_mul(self.kind.size)?;
                // Formats test the first byte of a string that may have none.
                Some(self.kind.read(array.bytes(record)?, offset).unwrap_or(0))
            }
            ExprNode::Cast(inner) => Some(self.kind.convert(inner.eval(record)?)),
            ExprNode::Binary(op, within, operands) => {
                let [left, right] = &**operands;
                Some(op.apply(*within, left.eval(record)?, right.eval(record)?))
            }
            ExprNode::Choice(parts) => match parts[0].eval(record)? {
                0 => parts[2].eval(record),
                _ => parts[1].eval(record),
            },
        }
    }
}
