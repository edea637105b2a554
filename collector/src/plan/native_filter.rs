//! Rewrites a filter for the kernel's own matcher, which takes no negative value for an unsigned field.

use crate::spec::filter::{Expr, Op, Value};
use crate::tracefmt::Format;

/// `expr` in terms that the kernel takes for an event of this format.
pub fn rewrite(expr: &Expr, format: &Format) -> Expr {
    let inner = |expr| Box::new(rewrite(expr, format));
    match expr {
        Expr::And(left, right) => Expr::And(inner(left), inner(right)),
        Expr::Or(left, right) => Expr::Or(inner(left), inner(right)),
        Expr::Not(negated) => Expr::Not(inner(negated)),
        &Expr::Test {
            ref field,
            op,
            value: Value::Number(number @ ..0),
        } => match format.field(field) {
            Some(own) if own.signed || own.size > 8 => expr.clone(),
            Some(own) if own.c_type == "int" && own.size == 8 => int_in_word(field, op, number),
            Some(own) => test(field, op, number, own.size),
            None => expr.clone(),
        },
        Expr::Test { .. } => expr.clone(),
    }
}

/// A comparison with the bits that `number` has in `size` bytes.
fn test(field: &str, op: Op, number: i128, size: usize) -> Expr {
    Expr::Test {
        field: field.to_owned(),
        op,
        value: Value::Number(number.rem_euclid(1 << (size * 8))),
    }
}

/// A system call's negative `int` lies in a word whose upper half is all zeros or all ones.
fn int_in_word(field: &str, op: Op, number: i128) -> Expr {
    let not = |op| Expr::Not(int_in_word(field, op, number).into());
    let negative = |size| {
        let least = test(field, Op::Ge, i32::MIN.into(), size);
        Box::new(Expr::And(
            least.into(),
            test(field, op, number, size).into(),
        ))
    };
    match op {
        Op::Ne => not(Op::Eq),
        Op::Gt => not(Op::Le),
        Op::Ge => not(Op::Lt),
        Op::Eq | Op::Lt | Op::Le => Expr::Or(negative(4), negative(8)),
        Op::BitAnd | Op::Glob => test(field, op, number, 4),
    }
}
