//! Stacked bars over time, drawn with plain elements so that they fit any width without a script.

use std::fmt::Write;

use super::words::{self, compact, dollars};
use crate::base::time::Time;
use crate::ledger::report::Timeline;
use crate::ledger::report::period::timestamp;
use crate::ledger::report::totals::Totals;
use crate::model::tokens::TokenKind;

/// It holds only figures and our own words.
pub struct Chart {
    title: &'static str,
    /// The name and the colour of each layer, from the bottom up.
    layers: Layers,
    format: fn(f64) -> String,
    start: Time,
    step_seconds: u64,
    bars: Vec<[f64; 3]>,
}

type Layers = [(&'static str, &'static str); 3];

pub fn charts(timeline: &Timeline) -> Vec<Chart> {
    let chart = |title, layers, format, bar: fn(&Totals) -> [f64; 3]| Chart {
        title,
        layers,
        format,
        start: timeline.start,
        step_seconds: timeline.step_seconds,
        bars: timeline.steps.iter().map(|step| bar(step)).collect(),
    };
    let all = [
        chart(
            "Cost",
            [("billed", "main"), ("saved", "good"), ("billed above direct", "bad")],
            dollars as fn(f64) -> String,
            |totals| {
                let saved = totals.saved_dollars();
                [totals.dollars.min(totals.direct_dollars), saved.max(0.0), (-saved).max(0.0)]
            },
        ),
        chart("Prompt tokens", [("read", "good"), ("written", "warning"), ("uncached", "plain")], compact, |totals| {
            let tokens = totals.tokens.0;
            [tokens[TokenKind::Read], tokens.written(), tokens[TokenKind::Input]].map(|count| count as f64)
        }),
        chart("Requests", [("hit", "main"), ("no hit", "plain"), ("5xx or 429", "bad")], compact, |totals| {
            let failed = totals.upstream_errors + totals.rate_limited;
            let hits = totals.hits.min(totals.requests - failed);
            [hits, totals.requests - failed - hits, failed].map(|count| count as f64)
        }),
    ];
    all.into_iter().filter(|chart| chart.highest() > 0.0).collect()
}

impl Chart {
    pub fn draw(&self, out: &mut String) -> std::fmt::Result {
        let (title, format, top) = (self.title, self.format, round_up(self.highest()));
        let each = words::span(self.step_seconds);
        write!(out, "<figure><figcaption>{title} <small>per {}</small></figcaption>", each.trim_start_matches("1 "))?;
        write!(out, "<div class=plot aria-hidden=true><div class=scale><span>{}</span>", format(top))?;
        write!(out, "<span>{}</span><span>0</span></div><div class=bars>", format(top / 2.0))?;
        for (at, bar) in self.bars.iter().enumerate() {
            let parts = || self.layers.iter().zip(bar).filter(|(_, amount)| **amount > 0.0);
            let hint: String = parts().map(|((name, _), amount)| format!("\n{name}: {}", format(*amount))).collect();
            write!(out, "<div data-hint='{}{hint}'>", self.time(at))?;
            for ((_, colour), amount) in parts() {
                write!(out, "<i class={colour} style='height:{:.1}%'></i>", amount / top * 100.0)?;
            }
            out.push_str("</div>");
        }
        let (first, last) = (self.time(0), self.time(self.bars.len()));
        write!(out, "</div><div class=times><span>{first}</span><span>{last}</span></div></div><p class=legend>")?;
        for (layer, (name, colour)) in self.layers.iter().enumerate() {
            if self.bars.iter().any(|bar| bar[layer] > 0.0) {
                write!(out, "<span><i class={colour}></i>{name}</span>")?;
            }
        }
        out.push_str("</p>");
        self.draw_figures(out)?;
        out.write_str("</figure>")
    }

    /// For a keyboard, a finger or a screen reader, none of which can hover.
    fn draw_figures(&self, out: &mut String) -> std::fmt::Result {
        let title = self.title;
        write!(out, "<details><summary aria-label='{title} as a table'>Table</summary>")?;
        write!(out, "<div class=scroll tabindex=0 role=region aria-label='{title}'><table><thead><tr><th>From")?;
        self.layers.iter().try_for_each(|(name, _)| write!(out, "<th>{name}"))?;
        out.push_str("<tbody>");
        for (at, bar) in self.bars.iter().enumerate().filter(|(_, bar)| bar.iter().any(|amount| *amount > 0.0)) {
            write!(out, "<tr><td>{}", self.time(at))?;
            bar.iter().try_for_each(|amount| write!(out, "<td>{}", (self.format)(*amount)))?;
        }
        out.write_str("</table></div></details>")
    }

    fn highest(&self) -> f64 {
        self.bars.iter().map(|bar| bar.iter().sum()).fold(0.0, f64::max)
    }

    fn time(&self, bar: usize) -> String {
        let time = timestamp(Time(self.start.0 + self.step_seconds * 1000 * bar as u64));
        if self.step_seconds < 60 { time.strftime("%H:%M:%S").to_string() } else { words::time(time) }
    }
}

/// To a figure whose half is round too.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * unit)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * unit)
}
