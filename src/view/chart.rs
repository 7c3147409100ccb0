//! The status page's charts: cost, tokens and requests as stacked bars over time.

use super::words;
use crate::base::time::Time;
use crate::ledger::report::Timeline;
use crate::ledger::report::period::timestamp;
use crate::ledger::report::totals::Totals;
use crate::model::tokens::TokenKind;

/// Stacked bars, one for each step of a timeline.
pub struct Chart {
    pub title: &'static str,
    /// From the bottom up.
    pub layers: [Layer; 3],
    pub step_seconds: u64,
    pub bars: Vec<Bar>,
    /// What is written out for each bar. It differs from what is stacked where one layer is a part of another.
    pub figures: Vec<Bar>,
    start: Time,
    format: fn(f64) -> String,
}

/// One of the quantities that a chart stacks.
pub struct Layer {
    pub name: &'static str,
    /// A class in the page's style sheet.
    pub colour: &'static str,
}

/// The amount of each layer in one step.
pub type Bar = [f64; 3];

const COST_LAYERS: [Layer; 3] = [
    Layer { name: "billed", colour: "main" },
    Layer { name: "saved", colour: "good" },
    Layer { name: "of the bill, above direct", colour: "bad" },
];
const TOKEN_LAYERS: [Layer; 3] = [
    Layer { name: "read", colour: "good" },
    Layer { name: "written", colour: "warning" },
    Layer { name: "uncached", colour: "plain" },
];
const REQUEST_LAYERS: [Layer; 3] = [
    Layer { name: "hit", colour: "main" },
    Layer { name: "no hit", colour: "plain" },
    Layer { name: "5xx or 429", colour: "bad" },
];

/// The charts that have anything to show.
pub fn charts(timeline: &Timeline) -> Vec<Chart> {
    let mut charts = vec![
        cost_chart(timeline),
        Chart::new("Prompt tokens", TOKEN_LAYERS, timeline, token_bar, words::compact),
        Chart::new("Requests", REQUEST_LAYERS, timeline, request_bar, words::compact),
    ];
    charts.retain(|chart| chart.highest_bar() > 0.0);
    charts
}

/// What was billed above direct is drawn as the top of the bill, and not on top of it.
fn cost_chart(timeline: &Timeline) -> Chart {
    let mut chart = Chart::new("Cost", COST_LAYERS, timeline, cost_bar, words::dollars);
    for [billed, _, above_direct] in &mut chart.bars {
        *billed -= *above_direct;
    }
    chart
}

fn cost_bar(totals: &Totals) -> Bar {
    let saved = totals.saved_dollars();
    [totals.dollars, saved.max(0.0), (-saved).max(0.0)]
}

fn token_bar(totals: &Totals) -> Bar {
    let tokens = totals.tokens.0;
    [tokens[TokenKind::Read] as f64, tokens.written() as f64, tokens[TokenKind::Input] as f64]
}

fn request_bar(totals: &Totals) -> Bar {
    let failed = totals.upstream_errors + totals.rate_limited;
    let answered = totals.requests - failed;
    let hits = totals.hits.min(answered);
    [hits as f64, (answered - hits) as f64, failed as f64]
}

impl Chart {
    fn new(
        title: &'static str,
        layers: [Layer; 3],
        timeline: &Timeline,
        bar_of: fn(&Totals) -> Bar,
        format: fn(f64) -> String,
    ) -> Self {
        let bars: Vec<_> = timeline.steps.iter().map(|step| bar_of(step)).collect();
        Self {
            title,
            layers,
            step_seconds: timeline.step_seconds,
            figures: bars.clone(),
            bars,
            start: timeline.start,
            format,
        }
    }

    /// An amount, written in this chart's unit.
    pub fn amount(&self, amount: f64) -> String {
        (self.format)(amount)
    }

    /// The layers of a bar that are above zero, with their amounts.
    pub fn visible_layers(&self, bar: &Bar) -> impl Iterator<Item = (&Layer, f64)> {
        self.layers.iter().zip(*bar).filter(|(_, amount)| *amount > 0.0)
    }

    /// The time at which a bar begins, written as finely as the chart's steps need.
    pub fn start_of_bar(&self, index: usize) -> String {
        let time = timestamp(Time(self.start.0 + self.step_seconds * 1000 * index as u64));
        if self.step_seconds < 60 { time.strftime("%H:%M:%S").to_string() } else { words::time(time) }
    }

    /// The highest bar, rounded up to a figure whose half is round too, because the scale also labels its middle.
    pub fn top_of_scale(&self) -> f64 {
        let highest = self.highest_bar();
        let power_of_ten = 10_f64.powf(highest.log10().floor());
        for factor in [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0] {
            if factor * power_of_ten >= highest {
                return factor * power_of_ten;
            }
        }
        10.0 * power_of_ten
    }

    fn highest_bar(&self) -> f64 {
        self.bars.iter().map(|bar| bar.iter().sum()).fold(0.0, f64::max)
    }
}
