//! The transports that carry control commands. They decide nothing.
