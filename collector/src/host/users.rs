//! Looks up an account in `/etc/passwd`, as a static binary in a container must.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::kernel::child::RunAsUser;

/// The account `USER[:GROUP]`, where each is a name or a number.
pub fn find(etc: &Path, text: &str) -> Result<RunAsUser> {
    let (user, group) = text
        .split_once(':')
        .map_or((text, None), |(user, group)| (user, Some(group)));
    let (passwd, groups) = (table(&etc.join("passwd")), table(&etc.join("group")));
    let row = |rows: &[Vec<String>], key: &str| {
        rows.iter()
            .find(|row| row[0] == key || row[2] == key)
            .cloned()
    };
    let id = |row: &Option<Vec<String>>, column: usize, key: &str| {
        let id = row
            .as_ref()
            .map_or(key, |row| &row[column])
            .parse::<u32>()
            .ok();
        id.filter(|&id| id != u32::MAX).with_context(|| {
            format!("there is no user or group {key:?}; give a number, as in --user 1000:1000")
        })
    };
    let account = row(&passwd, user);
    let is_member = |row: &&Vec<String>| {
        account
            .as_ref()
            .is_some_and(|account| row[3].split(',').any(|name| name == account[0]))
    };
    Ok(RunAsUser {
        uid: id(&account, 2, user)?,
        gid: match group {
            Some(group) => id(&row(&groups, group), 2, group)?,
            None => id(&account, 3, user)?,
        },
        groups: groups
            .iter()
            .filter(is_member)
            .filter_map(|row| row[2].parse().ok())
            .collect(),
    })
}

/// The rows that have at least four columns.
fn table(path: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let rows = text
        .lines()
        .map(|line| line.split(':').map(str::to_owned).collect::<Vec<_>>());
    rows.filter(|row| row.len() >= 4).collect()
}
