//! The config file of `serve`.

mod document;
mod flags;
mod reload;
mod rules;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use log::LevelFilter;

use self::document::{TomlDocument, TomlEntry};
pub use self::flags::Flags;
pub use self::reload::Reloader;
use crate::logging::{self, Format};
use crate::spec::rule::RuleRequest;

/// The largest file, in bytes.
const MAX_SIZE: u64 = 1 << 20;

/// What a file says.
pub struct Config {
    pub flags: Flags,
    log_format: Format,
    log_level: LevelFilter,
    rules: Vec<rules::ConfigRule>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut text = String::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_string(&mut text));
        let size = read.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            size as u64 <= MAX_SIZE,
            "{} is larger than 1 MiB, the limit for a config file",
            path.display()
        );
        Self::parse(&TomlDocument {
            path,
            text: &text.replace("\r\n", "\n"),
        })
    }

    fn parse(document: &TomlDocument) -> Result<Self> {
        let mut config = Self {
            flags: Flags::default(),
            log_format: Format::Text,
            log_level: LevelFilter::Info,
            rules: Vec::new(),
        };
        let top = document.parse()?;
        for section in document.entries(&top, "") {
            let prefix = format!("{}.", section.key);
            let entries =
                || Ok::<_, Error>(document.entries(section.table()?, &prefix).into_iter());
            match section.key {
                "rule" => {
                    for (offset, table) in section.tables()? {
                        let header = document.origin(offset, "rule");
                        config
                            .rules
                            .push(rules::read(document.entries(table, &prefix), &header)?);
                    }
                }
                "log" => entries()?.try_for_each(|entry| config.set_log(&entry))?,
                table if flags::TABLES.contains(&table) => {
                    entries()?.try_for_each(|entry| config.flags.add(table, entry))?
                }
                _ => return Err(section.unknown(flags::TABLES.into_iter().chain(["rule", "log"]))),
            }
        }
        ensure!(
            config.flags.has_target(),
            "{}: nothing to record; under [target], set pid, tid, cgroup, container, comm, pod, cpu or all-cpus",
            document.path.display()
        );
        Ok(config)
    }

    fn set_log(&mut self, entry: &TomlEntry) -> Result<()> {
        match entry.key {
            "format" => {
                self.log_format = match entry.word()?.as_str() {
                    "text" => Format::Text,
                    "json" => Format::Json,
                    _ => return Err(entry.origin.fault("the formats are text and json")),
                }
            }
            "level" => {
                let level = entry.word()?.parse();
                self.log_level = level.map_err(|_| {
                    entry
                        .origin
                        .fault("the levels are error, warn, info and debug")
                })?;
            }
            _ => return Err(entry.unknown(["format", "level"])),
        }
        Ok(())
    }

    /// Has later diagnostics written as `[log]` says.
    pub fn apply_log(&self) {
        logging::set_format(self.log_format);
        log::set_max_level(self.log_level);
    }

    pub fn rules(&self) -> Vec<RuleRequest> {
        self.rules.iter().map(|rule| rule.request.clone()).collect()
    }

    /// The line and key at which `plan` begins to refuse the rules, with its reason.
    fn refused_key(&self, mut plan: impl FnMut(&[RuleRequest]) -> Result<()>) -> Option<Error> {
        let mut rules = self.rules();
        let counts: Vec<usize> = (1..=rules.len()).collect();
        let accepted = counts.partition_point(|&count| plan(&rules[..count]).is_ok());
        rules.truncate(accepted + 1);
        self.rules
            .get(accepted)?
            .stages
            .iter()
            .find_map(|(origin, stage)| {
                rules[accepted] = stage.clone();
                plan(&rules).err().map(|error| origin.fault(error))
            })
    }
}
