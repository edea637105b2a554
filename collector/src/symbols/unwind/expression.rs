//! The DWARF expressions of CFI, as in a PLT, a signal trampoline or a realigned stack.

use gimli::{
    Encoding, EndianSlice, Evaluation, EvaluationResult, EvaluationStorage, LittleEndian, Location,
    Piece, Reader, Value,
};

/// An expression can branch backwards.
const MOST_OPERATIONS: u32 = 256;

/// Spares an allocation for each evaluation.
struct FixedStorage;

impl<R: Reader> EvaluationStorage<R> for FixedStorage {
    type Stack = [Value; 32];
    type ExpressionStack = [(R, R); 0];
    type Result = [Piece<R>; 1];
}

#[derive(Clone)]
pub struct CfiExpression(pub Box<[u8]>);

impl CfiExpression {
    /// `initial` is on its stack at the start. `memory` reads that many bytes at an address.
    pub fn evaluate(
        &self,
        initial: Option<u64>,
        register: impl Fn(u16) -> Option<u64>,
        memory: impl Fn(u64, u8) -> Option<u64>,
    ) -> Option<u64> {
        let encoding = Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let code = EndianSlice::new(&self.0, LittleEndian);
        let mut evaluation = Evaluation::<_, FixedStorage>::new_in(code, encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(value) = initial {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register: id, .. } => {
                    evaluation.resume_with_register(Value::Generic(register(id.0)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory(address, size)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(code: &[u8], ip: u64) -> Option<u64> {
        let register = |number| {
            [(7, 0x1000), (16, ip)]
                .into_iter()
                .find(|it| it.0 == number)
        };
        let memory = |address: u64, _| Some(!address);
        CfiExpression(code.into()).evaluate(None, |number| Some(register(number)?.1), memory)
    }

    #[test]
    fn a_plts_cfa_depends_on_the_place_in_its_stub() {
        let plt = b"\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22";
        assert_eq!(evaluate(plt, 0x4026), Some(0x1008));
        assert_eq!(evaluate(plt, 0x402b), Some(0x1010));
    }

    #[test]
    fn a_loop_and_an_unknown_register_give_nothing() {
        assert_eq!(evaluate(b"\x2f\xfd\xff", 0), None);
        assert_eq!(evaluate(b"\x73\x00", 0), None);
    }
}
