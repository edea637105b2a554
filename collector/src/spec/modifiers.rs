//! The letters after an event or a group.

use super::cursor::{ParseResult, TextCursor};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modifiers {
    /// `u`
    pub user: bool,
    /// `k`
    pub kernel: bool,
    /// `h`
    pub hypervisor: bool,
    /// `I`
    pub non_idle: bool,
    /// `G`
    pub guest: bool,
    /// `H`
    pub host: bool,
    /// How many times `p` was written.
    pub precise: u8,
    /// `P`: as precise as the PMU allows.
    pub most_precise: bool,
    /// `S`: each sample reads the counters.
    pub sample_read: bool,
    /// `D`
    pub pinned: bool,
    /// `W`: split the group if the kernel refuses it.
    pub weak: bool,
    /// `e`
    pub exclusive: bool,
}

impl Modifiers {
    /// The greatest precision, `ppp`.
    pub const MAX_PRECISE: u8 = 3;
    pub const LETTERS: &str = "u k h I G H p P S D W e";

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether they ask to leave out some of what happens in the host's kernel.
    pub fn narrow_the_kernel(&self) -> bool {
        (self.user || self.hypervisor) && !self.kernel || self.guest && !self.host || self.non_idle
    }

    /// An event's modifiers with its group's added.
    pub fn merged(self, group: Self) -> Self {
        Self {
            user: self.user | group.user,
            kernel: self.kernel | group.kernel,
            hypervisor: self.hypervisor | group.hypervisor,
            non_idle: self.non_idle | group.non_idle,
            guest: self.guest | group.guest,
            host: self.host | group.host,
            precise: (self.precise + group.precise).min(Self::MAX_PRECISE),
            most_precise: self.most_precise | group.most_precise,
            sample_read: self.sample_read | group.sample_read,
            pinned: self.pinned | group.pinned,
            weak: self.weak | group.weak,
            exclusive: self.exclusive | group.exclusive,
        }
    }

    pub(super) fn parse(cursor: &mut TextCursor) -> ParseResult<Self> {
        let start = cursor.at;
        let letters = cursor.take_while(|c| c.is_ascii_alphabetic());
        if letters.is_empty() {
            return Err(cursor.error("expected modifiers, such as u or k"));
        }
        let mut modifiers = Self::default();
        for (offset, letter) in letters.char_indices() {
            modifiers
                .add(letter)
                .map_err(|message| cursor.error_at(start + offset, message))?;
        }
        Ok(modifiers)
    }

    fn add(&mut self, letter: char) -> Result<(), String> {
        let flag = match letter {
            'u' => &mut self.user,
            'k' => &mut self.kernel,
            'h' => &mut self.hypervisor,
            'I' => &mut self.non_idle,
            'G' => &mut self.guest,
            'H' => &mut self.host,
            'P' => &mut self.most_precise,
            'S' => &mut self.sample_read,
            'D' => &mut self.pinned,
            'W' => &mut self.weak,
            'e' => &mut self.exclusive,
            'p' if self.precise == Self::MAX_PRECISE => {
                return Err("the greatest precision is ppp".into());
            }
            'p' => {
                self.precise += 1;
                return Ok(());
            }
            _ => {
                return Err(format!(
                    "unknown modifier '{letter}'; the modifiers are {}",
                    Self::LETTERS
                ));
            }
        };
        if std::mem::replace(flag, true) {
            return Err(format!("the modifier '{letter}' is given twice"));
        }
        Ok(())
    }
}
