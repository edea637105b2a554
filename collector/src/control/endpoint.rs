//! The value of `--control`.

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::str::FromStr;

/// Where commands come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlEndpoint {
    Fifo {
        control: PathBuf,
        ack: Option<PathBuf>,
    },
    Descriptor {
        control: RawFd,
        ack: Option<RawFd>,
    },
    Socket(PathBuf),
}

const FORMS: &str = "write fifo:CTL[,ACK], fd:N[,M] or unix:PATH";

/// `CTL` or `CTL,ACK`.
fn pair<T: FromStr>(text: &str) -> Option<(T, Option<T>)> {
    let parse = |part: &str| part.parse().ok().filter(|_| !part.is_empty());
    match text.split_once(',') {
        None => Some((parse(text)?, None)),
        Some((control, ack)) => Some((parse(control)?, Some(parse(ack)?))),
    }
}

impl FromStr for ControlEndpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("fifo", rest)) => pair(rest).map(|(control, ack)| Self::Fifo { control, ack }),
            Some(("fd", rest)) if !rest.contains('-') => {
                pair(rest).map(|(control, ack)| Self::Descriptor { control, ack })
            }
            Some(("unix", path)) if !path.is_empty() => Some(Self::Socket(path.into())),
            _ => None,
        }
        .ok_or(FORMS)
    }
}

#[cfg(test)]
mod tests {
    use super::ControlEndpoint::{Descriptor, Fifo, Socket};
    use super::*;

    #[test]
    fn each_form_parses() {
        let (control, ack) = ("c".into(), Some("a".into()));
        assert_eq!("fifo:c,a".parse(), Ok(Fifo { control, ack }));
        let (control, ack) = (3, None);
        assert_eq!("fd:3".parse(), Ok(Descriptor { control, ack }));
        assert_eq!("unix:a,b".parse(), Ok(Socket("a,b".into())));
    }

    #[test]
    fn other_text_gets_the_forms() {
        for text in [
            "", "ctl", "fifo:", "fifo:c,", "fd:x", "fd:-1", "unix:", "tcp:1",
        ] {
            assert_eq!(text.parse::<ControlEndpoint>(), Err(FORMS), "{text}");
        }
    }
}
