//! Keeps glibc's name service switch from loading modules.
//!
//! A static binary would `dlopen` those that /etc/nsswitch.conf lists, and with them the host's C
//! library, which can crash if it is another version than ours.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Covers debuginfod's host names, and the home directory where `HOME` is unset. It must precede
/// any other thread.
pub fn use_built_in_services() {
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that live for ever.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
