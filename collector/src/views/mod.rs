//! Shows a recording, whether it is live or in a file.

pub mod script;
pub mod window;
