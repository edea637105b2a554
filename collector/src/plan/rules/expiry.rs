//! `enable-event --for`: rules that switch themselves off.

use std::time::Instant;

use anyhow::Result;

use super::{AddRuleOutcome, Rules};
use crate::plan::event::EventCatalog;
use crate::plan::rule::RuleOrigin;
use crate::spec::rule::{RuleId, RuleRequest};

impl Rules {
    /// `enable-event`. `expires` replaces the time that an identical rule had. But a rule that the
    /// run started with, and that is on for good, stays so.
    pub fn enter_until(
        &mut self,
        request: RuleRequest,
        expires: Option<Instant>,
        catalog: &mut dyn EventCatalog,
    ) -> Result<(RuleId, AddRuleOutcome)> {
        let permanent = (self.iter())
            .filter(|rule| rule.origin == RuleOrigin::Start && rule.on && rule.expires.is_none());
        let permanent = Vec::from_iter(permanent.map(|rule| rule.id));
        let (id, outcome) = self.enter(request, catalog)?;
        if expires.is_some() && permanent.contains(&id) {
            self.warnings.push(format!(
                "rule {id} has been on since the start, so --for does not end it; disable-event does"
            ));
        } else if let Some(rule) = self.rules.iter_mut().find(|rule| rule.id == id) {
            rule.expires = expires;
        }
        Ok((id, outcome))
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.iter().filter_map(|rule| rule.expires).min()
    }

    /// Switches off the rules whose time is up at `now`, and returns them.
    pub fn expire(&mut self, now: Instant) -> Vec<RuleId> {
        let mut expired = Vec::new();
        for rule in &mut self.rules {
            if rule.expires.take_if(|time| *time <= now).is_some() {
                rule.on = false;
                expired.push(rule.id);
            }
        }
        expired
    }
}
