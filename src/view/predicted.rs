//! What `optimize` would save on the traffic that is only observed, in all and for each tenant.

use super::layout::{Cell, DataTable, Fact, Tone};
use super::spend::bounded;
use super::words::{NONE, dollars, name, percent, priced};
use crate::ledger::report::Report;
use crate::ledger::report::totals::{Totals, ratio};
use crate::ledger::row::Treatment;

/// Whether the prediction takes the place of the net savings, which are zero by definition if we changed nothing.
pub fn is_headline(report: &Report) -> bool {
    has_prediction(report) && !report.treatments.contains_key(&Treatment::Optimized)
}

/// The headline figure.
pub fn tile(report: &Report) -> Fact {
    let totals = &report.totals;
    let detail = format!(
        "{} billed, against an estimated {} with `optimize`",
        dollars(totals.dollars),
        dollars(totals.dollars - totals.predicted_saved_dollars())
    );
    Fact::new("Predicted savings", saving_cell(totals).with_detail(detail))
}

/// It has no rows unless some traffic was observed.
pub fn by_tenant(report: &Report) -> DataTable {
    let mut rows = Vec::new();
    if has_prediction(report) {
        // A tenant with no price is listed all the same, so that it is not taken to have nothing to save.
        let mut observed: Vec<_> = report
            .tenants
            .iter()
            .filter(|line| line.totals.observed_dollars > 0.0 || line.totals.is_unpriced())
            .collect();
        observed.sort_by(|left, right| {
            right.totals.predicted_saved_dollars().total_cmp(&left.totals.predicted_saved_dollars())
        });
        for (label, totals) in bounded(observed.iter().map(|line| (Cell::new(name(&line.tenant)), *line.totals))) {
            rows.push(vec![
                label,
                Cell::new(priced(&totals, totals.observed_dollars)),
                Cell::new(priced(&totals, totals.observed_optimized_dollars)),
                saving_cell(&totals),
            ]);
        }
    }
    let columns = &["Tenant", "Billed while observed", "With optimize", "Predicted saving"];
    DataTable { caption: "Predicted savings by tenant", columns, rows }
}

fn has_prediction(report: &Report) -> bool {
    report.treatments.get(&Treatment::Observed).is_some_and(|totals| totals.observed_dollars > 0.0)
}

fn saving_cell(totals: &Totals) -> Cell {
    let saving = totals.predicted_saved_dollars();
    let Some(share) = ratio(saving, totals.observed_dollars) else { return Cell::new(NONE) };
    let tone = if saving > 0.0 { Tone::Good } else { Tone::Plain };
    Cell::new(dollars(saving)).with_detail(percent(share)).with_tone(tone)
}
