//! Rewrites a filter for the kernel's own matcher, which takes no units, no errno names and no
//! negative value for an unsigned field.

use crate::spec::filter::{FilterExpr, FilterOp, FilterValue, number_of_word};
use crate::tracefmt::{Field, FieldKind, Format};

/// `expr` in terms that the kernel takes for an event of this format.
pub fn rewrite(expr: &FilterExpr, format: &Format) -> FilterExpr {
    let inner = |expr| Box::new(rewrite(expr, format));
    match expr {
        FilterExpr::And(left, right) => FilterExpr::And(inner(left), inner(right)),
        FilterExpr::Or(left, right) => FilterExpr::Or(inner(left), inner(right)),
        FilterExpr::Not(negated) => FilterExpr::Not(inner(negated)),
        &FilterExpr::Test {
            ref field,
            op,
            value: FilterValue::Number(number @ ..0),
        } => match format.field(field) {
            Some(own) if own.signed || own.size > 8 => expr.clone(),
            Some(own) if own.c_type == "int" && own.size == 8 => int_in_word(field, op, number),
            Some(own) => test(field, op, number, own.size),
            None => expr.clone(),
        },
        FilterExpr::Test {
            field,
            op,
            value: FilterValue::Text(word),
        } if format.field(field).is_some_and(is_number) => match number_of_word(word) {
            Some(Ok(number)) => {
                let (field, op, value) = (field.clone(), *op, FilterValue::Number(number));
                rewrite(&FilterExpr::Test { field, op, value }, format)
            }
            _ => expr.clone(),
        },
        FilterExpr::Test { .. } => expr.clone(),
    }
}

/// The kernel compares a `char *` as the string that it points to.
fn is_number(field: &Field) -> bool {
    field.kind == FieldKind::Integer && !field.c_type.contains("char *")
}

/// A comparison with the bits that `number` has in `size` bytes.
fn test(field: &str, op: FilterOp, number: i128, size: usize) -> FilterExpr {
    FilterExpr::Test {
        field: field.to_owned(),
        op,
        value: FilterValue::Number(number.rem_euclid(1 << (size * 8))),
    }
}

/// A system call's negative `int` lies in a word whose upper half is all zeros or all ones.
fn int_in_word(field: &str, op: FilterOp, number: i128) -> FilterExpr {
    let not = |op| FilterExpr::Not(int_in_word(field, op, number).into());
    let negative = |size| {
        let least = test(field, FilterOp::Ge, i32::MIN.into(), size);
        Box::new(FilterExpr::And(
            least.into(),
            test(field, op, number, size).into(),
        ))
    };
    match op {
        FilterOp::Ne => not(FilterOp::Eq),
        FilterOp::Gt => not(FilterOp::Le),
        FilterOp::Ge => not(FilterOp::Lt),
        FilterOp::Eq | FilterOp::Lt | FilterOp::Le => FilterExpr::Or(negative(4), negative(8)),
        FilterOp::BitAnd | FilterOp::Glob => test(field, op, number, 4),
    }
}
