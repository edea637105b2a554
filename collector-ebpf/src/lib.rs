//! What the collector and its kernel programs share: the layout of every map, and the code that
//! decides a hit. The host's tests run the same decision code as the kernel.
//!
//! The verifier must see that every index is in bounds. So each table has a power-of-two length,
//! and each index is masked where it is used.

#![no_std]
#![forbid(unsafe_code)]

pub mod aggregate;
pub mod decide;
pub mod hash_table;
pub mod key;
pub mod probe;
pub mod python;
pub mod raw;
pub mod record;
pub mod scope;
pub mod segment;
pub mod span;
pub mod state;
pub mod table;
pub mod unwind;
