//! The architectures that perfsieve runs on, under each tool's name for them.

use anyhow::Result;

use super::apt;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86-64")]
    X86_64,
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::X86_64
    };

    /// As `uname -m` and QEMU have it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// As Debian and OCI images have it.
    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// The prefix of its compilers, and the name of its library directories.
    pub fn multiarch(self) -> String {
        format!("{}-linux-gnu", self.machine())
    }

    /// Its C compiler, installed first if it is a cross compiler.
    pub fn gcc(self) -> Result<String> {
        if self == Self::HOST {
            return Ok("gcc".into());
        }
        apt::install(&[
            &format!("gcc-{}", self.multiarch().replace('_', "-")),
            &format!("libc6-dev-{}-cross", self.debian()),
        ])?;
        Ok(format!("{}-gcc", self.multiarch()))
    }
}
