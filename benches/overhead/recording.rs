//! What the access log, a ledger in PostgreSQL and traces add to a request's CPU, against a proxy that has none of them.

use anyhow::Result;

use crate::proxies::{Recording, Rig, Variant};
use crate::traffic::Scenario;
use crate::{Options, check, compare, warm_up};

/// The access log and PostgreSQL together may add a fifth.
const MOST: f64 = 1.2;

/// Prints the table, and says whether its figures are within the limit.
pub fn table(rig: &Rig, options: &Options) -> Result<bool> {
    let access_log = Recording { access_log: true, ..Recording::default() };
    let mut rows = vec![("The access log", access_log)];
    if let Some(url) = options.ledger.as_deref() {
        rows.push(("PostgreSQL", Recording { ledger: Some(url), ..Recording::default() }));
        rows.push(("The access log and PostgreSQL", Recording { ledger: Some(url), ..access_log }));
    }
    rows.push(("Traces of every request", Recording { traces: true, ..Recording::default() }));

    let scenarios = [Scenario::SMALL, Scenario::MEDIUM];
    println!("\n| CPU, as a multiple of that with none | {} | {} |", scenarios[0].name, scenarios[1].name);
    let mut holds = true;
    for (name, recording) in rows.into_iter().filter(|(name, _)| name.contains(&options.only)) {
        // Both are started anew, as a proxy's costs change with the size of its journal.
        let (plain, other) = (rig.warmfront(Variant::Plain)?, rig.warmfront(Variant::Recording(recording))?);
        let mut cells = String::new();
        for scenario in &scenarios {
            warm_up(&plain, scenario, options.seconds)?;
            let cost = compare(&plain, &other, scenario, options.seconds, options.rounds)?;
            cells += &format!(" {:.2} ({:+.0} µs) |", cost.ratio, cost.micros - cost.baseline);
            if !recording.traces {
                holds &= check(name, cost.ratio, MOST * options.margin);
            }
        }
        println!("| {name} |{cells}");
        rig.ensure_no_warnings(&other)?;
    }
    Ok(holds)
}
