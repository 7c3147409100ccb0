//! The parts that a report is laid out in, before it is drawn as a page or for a terminal.
//!
//! In any text, a pair of backticks marks code.

use super::chart::Chart;
use super::diff::Diff;
use super::words;

/// A part of a report under one heading.
pub struct Section {
    /// The opening section has no title.
    pub title: Option<&'static str>,
    pub elements: Vec<Element>,
}

/// One thing that a section shows.
pub enum Element {
    /// Headline figures, side by side.
    Tiles(Vec<Fact>),
    Facts(Vec<Fact>),
    Items(Vec<Item>),
    Table(DataTable),
    Note(String),
    /// Only the page shows charts.
    Charts(Vec<Chart>),
    /// Asks how much more traffic to plan for. Only the page shows it.
    GrowthForm,
    /// On the page, the content is hidden until the reader opens the heading.
    Folded {
        heading: Cell,
        content: Box<Element>,
    },
    /// The same, but open until the reader folds it.
    Opened {
        heading: Cell,
        content: Box<Element>,
    },
    /// A terminal shows only their text.
    Links(Vec<Link>),
    /// Only the page shows prompts.
    Diff(Diff),
}

/// A link to another path of the admin port.
pub struct Link {
    pub text: String,
    pub path: &'static str,
    /// The request that it is about.
    pub id: Option<String>,
}

/// A value with its label.
pub struct Fact {
    pub label: &'static str,
    pub value: Cell,
}

/// Something that the reader should know, and what to do about it.
pub struct Item {
    pub tone: Tone,
    pub title: String,
    pub advice: String,
    pub cases: Vec<Case>,
}

/// One place where an item applies.
pub struct Case {
    pub text: String,
    /// The id of a request that shows it.
    pub example: Option<String>,
}

/// A table whose first column holds words and whose other columns hold figures.
pub struct DataTable {
    /// The table's name for screen readers.
    pub caption: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

/// A value, with an optional remark in smaller type.
#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub detail: String,
    pub tone: Tone,
    /// A share between 0 and 1, which the page draws as a bar.
    pub meter: Option<f64>,
}

/// How good or bad something is, worst first. The text must say so too, because not every reader sees colour.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warning,
    #[default]
    Plain,
    Good,
}

impl Section {
    pub fn opening() -> Self {
        Self { title: None, elements: Vec::new() }
    }

    pub fn titled(title: &'static str) -> Self {
        Self { title: Some(title), elements: Vec::new() }
    }

    pub fn add(&mut self, element: Element) {
        self.elements.push(element);
    }

    pub fn add_note(&mut self, text: impl Into<String>) {
        self.add(Element::Note(text.into()));
    }

    /// Adds a list, unless it is empty.
    pub fn add_items(&mut self, items: Vec<Item>) {
        if !items.is_empty() {
            self.add(Element::Items(items));
        }
    }

    /// Adds a table, unless it has no rows.
    pub fn add_table(&mut self, table: DataTable) {
        if !table.rows.is_empty() {
            self.add(Element::Table(table));
        }
    }
}

impl Fact {
    pub fn new(label: &'static str, value: Cell) -> Self {
        Self { label, value }
    }
}

impl Item {
    pub fn new(tone: Tone, title: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { tone, title: title.into(), advice: advice.into(), cases: Vec::new() }
    }

    /// Adds a case that has no example request.
    pub fn with_case(mut self, text: String) -> Self {
        self.cases.push(Case { text, example: None });
        self
    }
}

impl Cell {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A percentage with a bar, or a dash if the share is unknown.
    pub fn share(share: Option<f64>) -> Self {
        match share {
            Some(share) => Self { meter: Some(share), ..Self::new(words::percent(share)) },
            None => Self::new(words::NONE),
        }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn with_tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

impl Tone {
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::Bad | Self::Warning)
    }
}
