//! Holds the collector's modules to the order of the table in `docs/architecture.md`.
//!
//! A file depends on each file that one of its paths names, in a `use` or in place. A top-level
//! module may depend only on those that the table lists after it, and files that depend on each
//! other in a circle must be in one folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::tools::entries;

const SOURCE: &str = "collector/src";
const PAGE: &str = "docs/architecture.md";
const TABLE_HEADER: &str = "| Module |";

/// A module's path from the crate's root.
type Module = Vec<String>;
/// The text of each file, by its module.
type Files = BTreeMap<Module, String>;
type Graph<'a> = BTreeMap<&'a Module, BTreeSet<&'a Module>>;

pub fn check() -> Result<()> {
    let mut files = Files::new();
    read_folder(Path::new(SOURCE), &[], &mut files)?;
    let faults = faults(&files, &fs::read_to_string(PAGE)?)?;
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn read_folder(folder: &Path, module: &[String], files: &mut Files) -> Result<()> {
    for path in entries(folder)? {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let child = [module, &[stem.to_string()]].concat();
        if path.is_dir() {
            read_folder(&path, &child, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let module = match &*stem {
                "lib" | "main" if module.is_empty() => continue,
                "mod" => module.to_vec(),
                _ => child,
            };
            files.insert(module, fs::read_to_string(&path)?);
        }
    }
    Ok(())
}

fn faults(files: &Files, page: &str) -> Result<Vec<String>> {
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with(TABLE_HEADER));
    let order: Vec<&str> = rows
        .map_while(|row| row.strip_prefix('|')?.split('|').next())
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let rank = |module: &Module| {
        let rank = order.iter().position(|name| *name == module[0]);
        rank.with_context(|| format!("the table of modules in {PAGE} lacks `{}`", module[0]))
    };
    let graph = dependencies(files)?;
    let mut faults = Vec::new();
    for name in order
        .iter()
        .filter(|&&name| !files.contains_key(&vec![name.to_owned()]))
    {
        faults.push(format!("{PAGE} lists `{name}`, which is no module"));
    }
    for (&user, used) in &graph {
        let own = rank(user)?;
        for &used in used {
            if rank(used)? < own {
                let [user, used] = [user, used].map(|module| module.join("::"));
                faults.push(format!("{user} uses {used}, which is above it in {PAGE}"));
            }
        }
    }
    // A module with children is in its own folder, whether it is `x/mod.rs` or `x.rs`.
    let folder = |module: &'_ Module| {
        let has_children = files
            .keys()
            .any(|other| other.len() > module.len() && other.starts_with(module));
        module[..module.len() - usize::from(!has_children)].to_vec()
    };
    for (&user, used) in &graph {
        for &used in used.iter().filter(|&&used| folder(used) != folder(user)) {
            if let Some(back) = shortest_path(&graph, used, user) {
                let names: Vec<_> = [user]
                    .iter()
                    .chain(&back)
                    .map(|module| module.join("::"))
                    .collect();
                faults.push(format!(
                    "a circle spans two folders: {}",
                    names.join(" -> ")
                ));
            }
        }
    }
    Ok(faults)
}

fn shortest_path<'a>(graph: &Graph<'a>, from: &'a Module, to: &Module) -> Option<Vec<&'a Module>> {
    let mut paths = std::collections::VecDeque::from([vec![from]]);
    let mut seen = BTreeSet::from([from]);
    while let Some(path) = paths.pop_front() {
        let last = *path.last()?;
        if last == to {
            return Some(path);
        }
        let new = graph[last].iter().filter(|&&next| seen.insert(next));
        paths.extend(new.map(|&next| [&path[..], &[next]].concat()));
    }
    None
}

fn dependencies(files: &Files) -> Result<Graph<'_>> {
    let mut graph = Graph::new();
    for (module, text) in files {
        let tokens = (text.parse()).map_err(|error| anyhow!("{}: {error}", module.join("::")))?;
        let mut paths = Vec::new();
        collect_paths(tokens, module, &[], &mut paths);
        let file_of = |path: &Module| {
            let absolute = absolute(path, files)?;
            let mut lengths = (1..=absolute.len()).rev();
            lengths.find_map(|length| Some(files.get_key_value(&absolute[..length])?.0))
        };
        let used = paths
            .iter()
            .filter_map(file_of)
            .filter(|&used| used != module);
        graph.insert(module, used.collect());
    }
    Ok(graph)
}

/// Resolves a path that [`collect_paths`] found, unless it leaves the crate or starts at an import.
fn absolute(path: &Module, files: &Files) -> Option<Module> {
    let split = path.iter().position(String::is_empty)?;
    let (mut absolute, written) = (path[..split].to_vec(), &path[split + 1..]);
    let first = written.first()?;
    let is_child = files.contains_key(&[&absolute[..], std::slice::from_ref(first)].concat());
    if !is_child && !["crate", "super", "self"].contains(&first.as_str()) {
        return None;
    }
    for segment in written {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            _ => absolute.push(segment.clone()),
        }
    }
    Some(absolute)
}

/// Adds each path of several segments, as the module that it stands in, an empty segment, and the
/// path as written. Inside the braces of a `use`, `prefix` is what stands before them.
fn collect_paths(
    tokens: TokenStream,
    module: &[String],
    prefix: &[String],
    paths: &mut Vec<Module>,
) {
    let (mut path, mut colons) = (prefix.to_vec(), 0);
    let mut inline_module = None;
    let finish = |path: &mut Module, paths: &mut Vec<Module>| {
        let written = std::mem::replace(path, prefix.to_vec());
        if written.len() > prefix.len().max(1) {
            paths.push([module, &[String::new()], &written].concat());
        }
    };
    for token in tokens {
        match &token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(name) => {
                inline_module = (path == ["mod"]).then(|| name.to_string());
                if colons != 2 {
                    finish(&mut path, paths);
                }
                path.push(name.to_string());
            }
            TokenTree::Punct(punct) if punct.as_char() == '*' && colons == 2 => {
                path.push("*".into())
            }
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace && colons == 2 => {
                let before = std::mem::replace(&mut path, prefix.to_vec());
                collect_paths(group.stream(), module, &before, paths);
            }
            TokenTree::Group(group) => {
                finish(&mut path, paths);
                let inner = [module, inline_module.take().as_slice()].concat();
                collect_paths(group.stream(), &inner, &[], paths);
            }
            _ => finish(&mut path, paths),
        }
        colons = 0;
    }
    finish(&mut path, paths);
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str =
        "| Module | Job |\n| --- | --- |\n| `high` | `x` |\n| `mid`, `low` | |\n\n| `other` |";

    fn faults_of(changed: &[(&str, &str)]) -> Vec<String> {
        let sound = [
            ("high", "use crate::{low, mid::a::A}; // crate::nothing"),
            ("mid", "mod a; mod inner; pub use a::A; use inner::I;"),
            ("mid::a", "use super::M; fn f() { crate::low::g() }"),
            ("mid::inner", "pub use self::b::B;"),
            (
                "mid::inner::b",
                "mod tests { use super::*; use super::super::I; }",
            ),
            ("low", "const TEXT: &str = \"crate::high\";"),
        ];
        let file = |(name, text): &(&str, &str)| {
            (name.split("::").map(String::from).collect(), (*text).into())
        };
        faults(&sound.iter().chain(changed).map(file).collect(), TABLE).unwrap()
    }

    #[test]
    fn uses_go_down_the_table_and_circles_stay_in_a_folder() {
        assert_eq!(faults_of(&[]), [""; 0]);
        for (file, text, fault) in [
            (
                "low",
                "fn f() { m!(crate::mid::a::A) }",
                "low uses mid::a, which is above",
            ),
            (
                "mid::a",
                "use crate::{high::{self as h}};",
                "mid::a uses high, which is above",
            ),
            (
                "mid::inner::b",
                "use super::super::M;",
                "mid::inner::b -> mid -> mid::inner",
            ),
            (
                "mid::inner",
                "use super::*;",
                "mid::inner -> mid -> mid::inner",
            ),
        ] {
            let faults = faults_of(&[(file, text)]);
            assert!(
                faults.iter().any(|found| found.contains(fault)),
                "{faults:?}"
            );
        }
    }
}
