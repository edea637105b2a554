//! Collects a table's rows in order, and lays them out in blocks.

use collector_ebpf::unwind::table::{
    FANOUT, FrameRule, RULES_PER_BLOCK, TREE_LEVELS, TableBlock, TableHeader,
};
use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

use super::UnwindTable;

/// All that the tree can hold.
const MOST_ROWS: usize = FANOUT.pow(TREE_LEVELS as u32);

pub(super) struct TableRows {
    /// An offset in the file, and the number of the rule that holds from there. The first is at 0.
    rows: Vec<(u32, u32)>,
    rules: Vec<FrameRule>,
    numbers: FxHashMap<FrameRule, u32>,
}

impl TableRows {
    pub fn starting_with(rule: FrameRule) -> Self {
        Self {
            rows: vec![(0, 0)],
            rules: vec![rule],
            numbers: FxHashMap::from_iter([(rule, 0)]),
        }
    }

    /// About what the table will take. It is beyond any limit once the tree is full.
    pub fn bytes(&self) -> usize {
        match self.is_full() {
            true => usize::MAX,
            false => size_of_val(&self.rows[..]) + size_of_val(&self.rules[..]),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() == MOST_ROWS
    }

    pub fn last_rule(&self) -> FrameRule {
        self.rules[self.rows.last().map_or(0, |&(_, rule)| rule as usize)]
    }

    /// A row before the last one is ignored, and one at its offset replaces it.
    pub fn push(&mut self, offset: u64, rule: FrameRule) {
        let (offset, last) = (offset as u32, self.rows.len() - 1);
        if offset < self.rows[last].0 || rule == self.last_rule() || self.is_full() {
            return;
        }
        let number = *self.numbers.entry(rule).or_insert_with(|| {
            self.rules.push(rule);
            self.rules.len() as u32 - 1
        });
        match offset == self.rows[last].0 {
            true => self.rows[last].1 = number,
            false => self.rows.push((offset, number)),
        }
    }

    /// Drops the rows after `offset`, and pushes `rule` there.
    pub fn replace_from(&mut self, offset: u64, rule: FrameRule) {
        let kept = (self.rows).partition_point(|&(start, _)| u64::from(start) <= offset);
        self.rows.truncate(kept);
        self.push(offset, rule);
    }

    pub fn finish(self, mut header: TableHeader) -> UnwindTable {
        let mut blocks = vec![TableBlock::new_zeroed()];
        for rules in self.rules.chunks(RULES_PER_BLOCK) {
            let block = blocks.push_mut(TableBlock::new_zeroed());
            block.as_mut_bytes()[..size_of_val(rules)].copy_from_slice(rules.as_bytes());
        }
        let mut level = self.rows;
        for _ in 0..TREE_LEVELS {
            let add_node = |entries: &[(u32, u32)]| {
                let node = blocks.push_mut(TableBlock::new_zeroed());
                node.offsets.fill(u32::MAX);
                for (index, &entry) in entries.iter().enumerate() {
                    (node.offsets[index], node.values[index]) = entry;
                }
                (entries[0].0, blocks.len() as u32 - 1)
            };
            level = level.chunks(FANOUT).map(add_node).collect();
        }
        header.root = level[0].1.into();
        let mut table = UnwindTable { blocks };
        table.set_header(header);
        table
    }
}
