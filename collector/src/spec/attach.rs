//! `--attach`: how tracepoints are reached.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown)]
pub enum AttachMode {
    /// Raw tracepoints where this kernel keeps them exact, and else classic ones.
    #[default]
    Auto,
    /// Raw tracepoints wherever we have them.
    Raw,
    /// A tracepoint program on a perf event.
    Classic,
    /// perf's own events on the target tasks or cgroups, with no program.
    Task,
}

fn unknown(_: &str) -> String {
    "the ways to attach are auto, raw, classic and task".into()
}
