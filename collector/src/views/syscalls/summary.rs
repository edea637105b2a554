//! `syscalls -s`: a row for each call, from the results of two aggregating rules.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::errno_name;
use crate::capture::aggregates::{RowKey, RowTotals};
use crate::host::syscalls::name_of_call;
use crate::plan::aggregation::ValueUnit;
use crate::spec::rule::RuleId;
use crate::text::harmless_json;
use crate::views::aggregate::{AggregateReport, RulesJson, readable};

/// `--by event --hist duration`
const CALLS: RuleId = RuleId(1);
/// `--by event,ret`, of the calls that failed.
const FAILURES: RuleId = RuleId(2);

pub struct CallSummary {
    /// The largest total time first.
    rows: Vec<CallRow>,
    total: CallRow,
    /// Calls that the kernel's table had no room for, and failures likewise.
    overflow: [u64; 2],
    /// The interval, and the rules that control commands have added.
    others: AggregateReport,
}

/// Times are in nanoseconds.
#[derive(Serialize)]
struct CallRow {
    call: String,
    count: u64,
    errors: u64,
    sum: i128,
    min: i128,
    avg: i128,
    p50: i128,
    p90: i128,
    p99: i128,
    max: i128,
    errnos: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct SummaryJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    start_ns: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_ns: Option<u128>,
    calls: &'a [CallRow],
    overflow: u64,
    errors_overflow: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<RulesJson<'a>>,
}

impl CallRow {
    fn new(call: &str, totals: &RowTotals, errnos: BTreeMap<String, u64>) -> Self {
        let [p50, p90, p99] = [50, 90, 99].map(|percent| totals.percentile(percent).unwrap_or(0));
        Self {
            call: call.into(),
            count: totals.count,
            errors: errnos.values().sum(),
            sum: totals.sum,
            min: totals.min,
            avg: totals.sum / i128::from(totals.count.max(1)),
            p50,
            p90,
            p99,
            max: totals.max,
            errnos,
        }
    }
}

impl CallSummary {
    pub fn new(report: &AggregateReport) -> Self {
        let rule = |id| report.rules.iter().find(|rule| rule.id == id);
        let rows_of = |id| rule(id).map(|rule| rule.sorted_rows()).unwrap_or_default();
        let mut errnos: BTreeMap<&RowKey, BTreeMap<String, u64>> = BTreeMap::new();
        for (key, totals) in rows_of(FAILURES) {
            if let [event, RowKey::Number(ret)] = key
                && let Some(name) = errno_name(*ret as i64)
            {
                (errnos.entry(event).or_default()).insert(name.into(), totals.count);
            }
        }
        let (mut rows, mut all) = (Vec::new(), RowTotals::default());
        for (key, totals) in rows_of(CALLS) {
            if let [event @ RowKey::Text(name)] = key {
                let name = String::from_utf8_lossy(name);
                let call = name_of_call(name.trim_start_matches("span:sys_"));
                let errnos = errnos.remove(event).unwrap_or_default();
                rows.push(CallRow::new(call, totals, errnos));
                all.add(totals);
            }
        }
        let mut others = report.clone();
        (others.rules).retain(|rule| ![CALLS, FAILURES].contains(&rule.id));
        Self {
            total: CallRow {
                errors: rows.iter().map(|row| row.errors).sum(),
                ..CallRow::new("total", &all, BTreeMap::new())
            },
            rows,
            overflow: [CALLS, FAILURES].map(|id| rule(id).map_or(0, |rule| rule.overflow)),
            others,
        }
    }

    pub fn text(&self) -> String {
        let headings = [
            "syscall", "calls", "errors", "total", "min", "avg", "p50", "p90", "p99", "max", "",
        ];
        let mut lines = vec![Vec::from(headings.map(String::from))];
        for row in self.rows.iter().chain([&self.total]) {
            let times = [
                row.sum, row.min, row.avg, row.p50, row.p90, row.p99, row.max,
            ];
            let errnos = (row.errnos.iter()).map(|(name, count)| format!("{name} {count}"));
            let mut cells = vec![
                row.call.clone(),
                row.count.to_string(),
                row.errors.to_string(),
            ];
            cells.extend(times.map(|time| readable(time, ValueUnit::Nanoseconds)));
            cells.push(Vec::from_iter(errnos).join(", "));
            lines.push(cells);
        }
        let width = |column: usize| lines.iter().map(|cells| cells[column].len()).max();
        let widths = Vec::from_iter((0..headings.len() - 1).filter_map(width));
        let mut table = String::new();
        for cells in &lines {
            let mut line = format!("{:1$}", cells[0], widths[0]);
            for (column, cell) in cells.iter().enumerate().skip(1) {
                let _ = write!(
                    line,
                    "  {cell:>0$}",
                    widths.get(column).map_or(0, |&width| width)
                );
            }
            let _ = writeln!(table, "{}", line.trim_end());
        }
        let [calls, errors] = self.overflow;
        if calls + errors > 0 {
            let _ = writeln!(table, "[overflow]  {calls} calls, {errors} errors");
        }
        // The interval's heading goes above the table.
        let others = self.others.text();
        match others
            .split_once('\n')
            .filter(|_| self.others.interval.is_some())
        {
            Some((heading, rest)) => format!("{heading}\n{table}{rest}"),
            None => table + &others,
        }
    }

    /// One line.
    pub fn json(&self) -> serde_json::Result<String> {
        let (interval, rules) = (self.others.interval.as_ref(), &self.others.rules);
        let summary = SummaryJson {
            start_ns: interval.map(|time| time.start.as_nanos()),
            end_ns: interval.map(|time| time.end.as_nanos()),
            calls: &self.rows,
            overflow: self.overflow[0],
            errors_overflow: self.overflow[1],
            rules: (!rules.is_empty()).then_some(RulesJson(rules)),
        };
        serde_json::to_string(&summary).map(harmless_json)
    }
}
