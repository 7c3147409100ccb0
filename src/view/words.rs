//! Figures and names, as they are written.

use jiff::Timestamp;

use crate::ledger::report::period::Period;
use crate::ledger::report::totals::{Loss, Totals};
use crate::ledger::row::Treatment;

/// Stands where there is no figure.
pub const NONE: &str = "–";
pub const UNPRICED: &str = "unpriced";

/// To the cent, and finer where that would hide the amount.
pub fn dollars(amount: f64) -> String {
    let size = amount.abs();
    let sign = if amount < 0.0 { "-" } else { "" };
    match size {
        ..0.000_000_5 => "$0.00".to_owned(),
        ..0.001 => format!("{sign}${size:.6}"),
        ..0.01 => format!("{sign}${size:.4}"),
        ..0.1 => format!("{sign}${size:.3}"),
        ..999.995 => format!("{sign}${size:.2}"),
        _ => format!("{sign}${}", count(size.round() as u64)),
    }
}

/// An amount that is one of `totals`' sums.
pub fn priced(totals: &Totals, amount: f64) -> String {
    if totals.is_unpriced() { UNPRICED.to_owned() } else { dollars(amount) }
}

pub fn loss(loss: &Loss) -> String {
    if loss.unpriced == loss.requests { UNPRICED.to_owned() } else { dollars(loss.dollars) }
}

pub fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

pub fn counted(number: u64, noun: &str) -> String {
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { plural })
}

pub fn compact(number: f64) -> String {
    match number {
        ..10.0 if number.fract() != 0.0 => format!("{number:.1}"),
        ..10_000.0 => count(number.round() as u64),
        ..999_500.0 => format!("{:.0}k", number / 1e3),
        ..999_500_000.0 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}B", number / 1e9),
    }
}

pub fn percent(share: f64) -> String {
    match share {
        0.000_001..0.005 => "<1%".to_owned(),
        0.995..1.0 => ">99%".to_owned(),
        _ => format!("{}%", (share * 100.0).round() as i64),
    }
}

pub fn micros(micros: u64) -> String {
    if micros < 1_000_000 { format!("{:.2} ms", micros as f64 / 1e3) } else { format!("{:.2} s", micros as f64 / 1e6) }
}

pub fn span(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (unit, noun) = units.into_iter().find(|(unit, _)| seconds >= *unit).unwrap_or((1, "second"));
    if seconds.is_multiple_of(unit) {
        counted(seconds / unit, noun)
    } else {
        format!("{:.1} {noun}s", seconds as f64 / unit as f64)
    }
}

pub fn time(time: Timestamp) -> String {
    time.strftime("%b %-d %H:%M").to_string()
}

pub fn period(subject: &str, period: Option<Period>) -> String {
    period.map_or(subject.to_owned(), |Period { from, until }| {
        format!("{subject} from {} to {} UTC", time(from), time(until))
    })
}

pub fn name(name: &str) -> &str {
    if name.is_empty() { "(none)" } else { name }
}

pub fn treatment(treatment: Treatment) -> (&'static str, &'static str) {
    match treatment {
        Treatment::Optimized => ("Optimized", "rewritten where that pays"),
        Treatment::Observed => ("Observed", "only measured"),
        Treatment::Holdout => ("Holdout", "untouched, for comparison"),
        Treatment::LeftAlone => ("Left alone", "cheaper without our changes"),
        Treatment::Passed => ("Passed", "not ours to change"),
        Treatment::KeepWarm => ("Keep-warm", "our own request, to renew a prefix"),
    }
}
