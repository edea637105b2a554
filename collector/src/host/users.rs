//! Looks up an account in `/etc/passwd`, as a static binary in a container must.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::kernel::child::RunAsUser;

/// The first columns of a line: a name, a password, an id, and a user's group or a group's members.
type AccountLine = [String; 4];

/// The account `USER[:GROUP]`, where each is a name or a number.
pub fn find(etc: &Path, text: &str) -> Result<RunAsUser> {
    let mut names = text.splitn(2, ':');
    let (user, group) = (names.next().unwrap_or(text), names.next());
    let (passwd, groups) = (table(&etc.join("passwd")), table(&etc.join("group")));
    let account = row(&passwd, user);
    let is_member =
        |row: &&AccountLine| account.is_some_and(|own| row[3].split(',').any(|n| n == own[0]));
    let joined = groups.iter().filter(is_member);
    Ok(RunAsUser {
        uid: id(account, 2, user)?,
        gid: match group {
            Some(group) => id(row(&groups, group), 2, group)?,
            None => id(account, 3, user)?,
        },
        groups: joined.filter_map(|row| row[2].parse().ok()).collect(),
    })
}

fn table(path: &Path) -> Vec<AccountLine> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let row = |line: &str| line.split(':').map(str::to_owned).next_array();
    text.lines().filter_map(row).collect()
}

fn row<'a>(rows: &'a [AccountLine], key: &str) -> Option<&'a AccountLine> {
    rows.iter().find(|row| row[0] == key || row[2] == key)
}

/// The number in a column of `row`. Without a row, `key` must be one.
fn id(row: Option<&AccountLine>, column: usize, key: &str) -> Result<u32> {
    let id = row.map_or(key, |row| &row[column]).parse().ok();
    id.filter(|&id| id != u32::MAX).with_context(|| {
        format!("there is no user or group {key:?}; give a number, as in --user 1000:1000")
    })
}
