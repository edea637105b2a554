//! Names the addresses with which the unwinder in the kernel marks a stack that ended early.

use collector_ebpf::unwind::{STACK_ENDS, StackEnd};

use super::finder::SymbolOptions;
use super::module::Module;
use super::table::{SymbolBinding, SymbolExtent, SymbolTableBuilder};

pub(super) fn is_mark(ip: u64) -> bool {
    (StackEnd::FIRST_MARK..StackEnd::mark(STACK_ENDS as u64)).contains(&ip)
}

/// It has a symbol for each cause, such as `[truncated: no_table]`.
pub(super) fn module(options: &SymbolOptions) -> Module {
    let mut symbols = SymbolTableBuilder::default();
    for cause in StackEnd::TRUNCATIONS {
        let name = format!("[truncated: {}]", cause.name());
        let start = StackEnd::mark(cause as u64) - StackEnd::MARK_SIZE / 2;
        let extent = SymbolExtent::Sized(StackEnd::MARK_SIZE);
        symbols.add(name.as_bytes(), start, extent, SymbolBinding::Global);
    }
    Module::bare("[truncated]".as_ref(), None).with_symbols(Ok(symbols), options)
}
