//! The table of `report --by`, as text and as CSV.

use serde_json::Value;

use super::layout::Cell;
use super::spend::billed_cell;
use super::terminal::{draw_wide_table, inert};
use super::words::{self, count, name, priced};
use crate::ledger::report::breakdown::Breakdown;
use crate::ledger::report::totals::Totals;

/// A cell that begins with one of these is a formula to some spreadsheet.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The main figures of every row, and a last row with the totals.
pub fn text(breakdown: &Breakdown) -> String {
    if breakdown.rows.is_empty() {
        return "No requests in this range.\n".to_owned();
    }
    let has_prediction = breakdown.totals.observed_dollars > 0.0;
    let mut columns: Vec<_> = breakdown.by.iter().map(|dimension| dimension.name()).collect();
    columns.extend(["requests", "conversations", "read_share", "dollars", "direct_dollars", "saved_dollars"]);
    if has_prediction {
        columns.push("predicted_saved_dollars");
    }
    let row = |labels: Vec<&str>, totals: &Totals| {
        let mut cells: Vec<_> = labels.into_iter().map(Cell::new).collect();
        cells.extend([
            Cell::new(count(totals.requests)),
            Cell::new(count(totals.conversations)),
            Cell::share(totals.read_share()),
            billed_cell(totals),
            Cell::new(priced(totals, totals.direct_dollars)),
            Cell::new(priced(totals, totals.saved_dollars())),
        ]);
        if has_prediction {
            cells.push(Cell::new(priced(totals, totals.predicted_saved_dollars())));
        }
        cells
    };

    let mut rows = Vec::new();
    for (labels, totals) in &breakdown.rows {
        rows.push(row(labels.iter().map(|label| name(label)).collect(), totals));
    }
    let mut labels = vec!["Total"];
    labels.resize(breakdown.by.len(), "");
    rows.push(row(labels, &breakdown.totals));
    let table = draw_wide_table(&columns, breakdown.by.len(), &rows);
    format!("{}\n\n{table}\n", words::period("Report", breakdown.period))
}

/// Every figure of every row, under a header. There is no row of totals, which would double the sum of a column.
pub fn csv(breakdown: &Breakdown) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(breakdown.columns())?;
    for record in breakdown.records() {
        writer.write_record(record.values().map(csv_cell))?;
    }
    Ok(writer.into_inner()?)
}

fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(FORMULA_SIGNS) => format!("'{}", inert(text)),
        Value::String(text) => inert(text),
        Value::Number(number) if number.is_f64() => decimal(number.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}

/// Writes a number with no exponent, and without the noise that sums leave in its last digits.
fn decimal(number: f64) -> String {
    let digits = format!("{number:.12}");
    match digits.trim_end_matches('0').trim_end_matches('.') {
        "-0" => "0".to_owned(),
        short => short.to_owned(),
    }
}
