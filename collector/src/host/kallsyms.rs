//! Parses `/proc/kallsyms`: `ADDRESS TYPE NAME`, then a tab and `[MODULE]` outside the image.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

#[derive(Clone, Copy)]
pub struct KallsymsLine<'a> {
    /// 0 if the kernel hides addresses from us.
    pub address: u64,
    /// The type letter, as in `nm`.
    pub kind: u8,
    pub name: &'a [u8],
    /// In brackets, or empty in the image.
    pub module: &'a [u8],
}

/// The well-formed lines of `text`.
pub fn parse(text: &[u8]) -> impl Iterator<Item = KallsymsLine<'_>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.filter_map(move |end| parse_line(&text[std::mem::replace(&mut start, end + 1)..end]))
}

/// Reads only as far as the first line that `pick` takes. The whole list costs the kernel 50 ms.
pub fn find_map<T>(
    procfs: &Path,
    pick: impl Fn(KallsymsLine) -> Option<T>,
) -> io::Result<Option<T>> {
    let file = BufReader::new(File::open(procfs.join("kallsyms"))?);
    let mut lines = file.split(b'\n').map_while(Result::ok);
    Ok(lines.find_map(|line| pick(parse_line(&line)?)))
}

fn parse_line(line: &[u8]) -> Option<KallsymsLine<'_>> {
    let line = line.trim_ascii_end();
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let (mut address, mut digits) = (0, 0);
    while let Some(digit) = char::from(*line.get(digits)?).to_digit(16) {
        (address, digits) = (address << 4 | u64::from(digit), digits + 1);
    }
    let [b' ', kind, b' ', ref rest @ ..] = line[digits..] else {
        return None;
    };
    let (name, module) = rest.split_at(memchr::memchr(b'\t', rest).unwrap_or(rest.len()));
    (1..=16).contains(&digits).then_some(KallsymsLine {
        address,
        kind,
        name,
        module: module.trim_ascii(),
    })
}
