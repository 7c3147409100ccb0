//! Reports as people read them. Each is laid out once, as sections, and then drawn as a page or for a terminal.
//!
//! Text in a section is raw: only `html` and `terminal` write it out, and each escapes all of it.

mod capacity;
mod chart;
mod explain;
mod findings;
mod html;
mod report;
pub mod terminal;
mod tools;
pub mod words;

pub use self::html::Page;
use crate::ledger::capacity::CapacityPlan;
use crate::ledger::report::{Explanation, Report};

pub fn report_text(report: &Report) -> String {
    terminal::draw(&words::period("Report", report.period), &report::sections(report, None, &[]))
}

pub fn plan_text(plan: &CapacityPlan) -> String {
    terminal::draw(&words::period("Plan", plan.period), &[capacity::section(plan)])
}

pub fn explanation_text(explanation: &Explanation) -> String {
    terminal::draw(&format!("Request {}", explanation.entry.id), &explain::sections(explanation))
}

struct Section {
    /// Empty for the opening one.
    title: &'static str,
    blocks: Vec<Block>,
}

enum Block {
    /// Headline figures, each with its label.
    Tiles(Vec<(&'static str, Cell)>),
    Facts(Vec<(&'static str, Cell)>),
    Items(Vec<Item>),
    Table(Table),
    Note(String),
    /// The page alone shows these two.
    Charts(Vec<chart::Chart>),
    GrowthForm,
    /// Closed until the reader opens it.
    Folded(Cell, Box<Block>),
}

/// Something to know, and what to do about it.
#[derive(Default)]
struct Item {
    tone: Tone,
    title: String,
    advice: String,
    /// Where it holds, each with the id of a request that shows it.
    cases: Vec<(String, Option<String>)>,
}

struct Table {
    caption: &'static str,
    /// The first is for words, and the others for figures.
    columns: &'static [&'static str],
    rows: Vec<Vec<Cell>>,
}

#[derive(Default)]
struct Cell {
    text: String,
    detail: String,
    tone: Tone,
    /// A share to draw as a bar.
    meter: Option<f64>,
}

/// Worst first. Words always say the same, as colour alone does not reach everyone.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Tone {
    Bad,
    Warning,
    #[default]
    Plain,
    Good,
}

impl Section {
    fn new(title: &'static str, blocks: impl IntoIterator<Item = Option<Block>>) -> Self {
        Self { title, blocks: blocks.into_iter().flatten().collect() }
    }
}

/// `None` where there are no rows.
fn table(
    caption: &'static str,
    columns: &'static [&'static str],
    rows: impl Iterator<Item = Vec<Cell>>,
) -> Option<Block> {
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then_some(Block::Table(Table { caption, columns, rows }))
}

fn items(items: impl IntoIterator<Item = Item>) -> Option<Block> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).map(Block::Items)
}

fn note(text: impl Into<String>) -> Option<Block> {
    Some(Block::Note(text.into()))
}

fn item(tone: Tone, title: impl Into<String>, advice: impl Into<String>) -> Item {
    Item { tone, title: title.into(), advice: advice.into(), ..Item::default() }
}

fn cell(text: impl Into<String>) -> Cell {
    Cell { text: text.into(), ..Cell::default() }
}

impl Item {
    fn case(mut self, text: String) -> Self {
        self.cases.push((text, None));
        self
    }
}

impl Cell {
    fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    fn share(share: Option<f64>) -> Self {
        Self { meter: share, ..cell(share.map_or(words::NONE.into(), words::percent)) }
    }
}
