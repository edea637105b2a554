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
        } else {
            self.set_expiry(id, expires);
        }
        Ok((id, outcome))
    }

    /// The rules whose time is up at `now`.
    pub fn due_to_expire(&self, now: Instant) -> Vec<RuleId> {
        let due = (self.iter()).filter(|rule| rule.expires.is_some_and(|time| time <= now));
        due.map(|rule| rule.id).collect()
    }

    pub fn expire(&mut self, id: RuleId) {
        if let Some(rule) = self.rules.iter_mut().find(|rule| rule.id == id) {
            (rule.on, rule.expires) = (false, None);
        }
    }

    pub fn set_expiry(&mut self, id: RuleId, expires: Option<Instant>) {
        if let Some(rule) = self.rules.iter_mut().find(|rule| rule.id == id) {
            rule.expires = expires;
        }
    }
}
