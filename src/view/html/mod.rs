//! Draws a layout as one web page, which has no script and loads nothing.
//!
//! The templates escape everything but the style sheet. Links are relative, so that the page also works under a path
//! of another proxy.

mod chart;
mod elements;
mod inspection;
mod selection;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::selection::Selection;
use super::layout::{Element, Item, Section, Tone};
use super::{capture, cautions, report, words};
use crate::base::time::Time;
use crate::ledger::capacity::{CapacityPlan, Growth};
use crate::ledger::report::Report;
use crate::ledger::report::period::timestamp;
use crate::telemetry::Cautions;
use crate::telemetry::capture::Capture;

/// The time ranges that the header offers: the value of `since`, and its label.
const RANGES: [(&str, &str); 4] = [("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("all", "All")];
/// A warm front, as weather maps draw it.
const LOGO_PATH: &str = "M0 12h3a5 5 0 0 1 10 0h4a5 5 0 0 1 10 0h3v2H0z";

/// What a page shows besides the ledger's figures: what the reader asked for, and the state of this process.
pub struct Page {
    pub selection: Selection,
    pub now: Time,
    /// What is wrong with this process, which no ledger shows.
    pub troubles: Vec<&'static str>,
    /// Where this process has lately held back, which no ledger shows either.
    pub cautions: Cautions,
    /// The shell commands that point each provider's SDK at the proxy.
    pub setup_commands: Vec<String>,
    /// `None` unless the settings have a `[capture]`, which they can only beside an admin token.
    pub capture: Option<Capture>,
}

impl Page {
    /// The status page.
    pub fn status(&self, report: &Report, plan: &CapacityPlan) -> String {
        let subject = if report.period.is_some() { words::period("Requests", report.period) } else { String::new() };
        let navigation = html! {
            nav.ranges aria-label="Time range" {
                @for (since, label) in RANGES {
                    @let is_current = since == self.selection.since && self.selection.until.is_none();
                    @let link = self.selection.with_range(since).link("");
                    a href=(link) aria-current=[is_current.then_some("true")] { (label) }
                }
            }
        };
        let mut troubles: Vec<Item> = self.troubles.iter().map(|trouble| Item::new(Tone::Bad, *trouble, "")).collect();
        troubles.extend(cautions::findings(&self.cautions));
        let mut sections = report::sections(report, Some(plan), troubles);
        if report.period.is_none()
            && let Some(opening) = sections.first_mut()
        {
            opening.add_items(vec![self.how_to_connect()]);
        }
        if let Some(notice) = self.capture.as_ref().and_then(|capture| capture::notice(capture, self.now))
            && let Some(opening) = sections.first_mut()
        {
            opening.add(notice);
        }
        self.document(&subject, navigation, &sections)
    }

    /// The page for a query that has no answer. `message` says why.
    pub fn error(&self, title: &str, message: &str) -> String {
        let mut section = Section::opening();
        section.add_items(vec![Item::new(Tone::Bad, title, message)]);
        self.document("", self.way_back(), &[section])
    }

    fn way_back(&self) -> Markup {
        html! {
            nav.ranges { a href=(self.selection.link("./")) { "Back to the status" } }
        }
    }

    fn how_to_connect(&self) -> Item {
        let advice = "Set the base URL for its SDK, and run it as usual. It keeps its own key.";
        let mut item = Item::new(Tone::Plain, "Point a client at the proxy", advice);
        for command in &self.setup_commands {
            item = item.with_case(format!("`{command}`"));
        }
        item
    }

    fn document(&self, subject: &str, navigation: Markup, sections: &[Section]) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    title { "warmfront" }
                    link rel="icon" href="data:,";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        h1 {
                            svg viewBox="0 0 30 16" aria-hidden="true" { path d=(LOGO_PATH) {} }
                            "warmfront"
                        }
                        p { (subject) }
                        (navigation)
                    }
                    main {
                        @for section in sections { (self.section(section, sections)) }
                    }
                    (self.footer())
                }
            }
        };
        document.into_string()
    }

    /// The opening section ends with links to `all` the others.
    fn section(&self, section: &Section, all: &[Section]) -> Markup {
        html! {
            section id=[section.title.map(anchor)] {
                @if let Some(title) = section.title { h2 { (title) } }
                @for element in &section.elements { (self.element(element)) }
                @if section.title.is_none() && all.len() > 1 { (table_of_contents(all)) }
            }
        }
    }

    fn element(&self, element: &Element) -> Markup {
        match element {
            Element::Tiles(tiles) => html! { dl.tiles { (elements::facts(tiles)) } },
            Element::Facts(facts) => html! { dl.facts { (elements::facts(facts)) } },
            Element::Items(items) => html! {
                ul.items { @for item in items { (elements::item(item, &self.selection)) } }
            },
            Element::Table(table) => html! { (table) },
            Element::Note(text) => html! { p.note { (elements::prose(text)) } },
            Element::Charts(charts) => html! { div.charts { @for chart in charts { (chart) } } },
            Element::GrowthForm => self.growth_form(),
            Element::Links(links) => self.links(links),
            Element::Diff(diff) => html! { (diff) },
            Element::Folded { heading, content } | Element::Opened { heading, content } => html! {
                details.folded open[matches!(element, Element::Opened { .. })] {
                    summary { (heading) }
                    (self.element(content))
                }
            },
        }
    }

    fn growth_form(&self) -> Markup {
        let range = Selection { growth: Growth::NONE, ..self.selection.clone() };
        html! {
            form.growth action="#capacity" {
                (range.hidden_fields())
                label {
                    "Plan for "
                    input name="growth" type="number" min="0.01" max="10000" step="any"
                        value=(self.selection.growth.times().to_string());
                    " times the traffic"
                }
                button { "Plan" }
            }
        }
    }

    fn footer(&self) -> Markup {
        html! {
            footer {
                form action="explain" {
                    label {
                        "Explain a request "
                        input name="id" required size="26" placeholder="request, reply or trace id";
                    }
                    (self.selection.hidden_fields())
                    button { "Explain" }
                }
                p {
                    "warmfront " (env!("CARGO_PKG_VERSION"))
                    " · this replica, as of " (words::time(timestamp(self.now))) " UTC"
                    " · " a href=(self.selection.link("report.json")) { "report.json" }
                    " · " a href=(self.selection.link("plan.json")) { "plan.json" }
                    " · " a href="metrics" { "metrics" }
                }
            }
        }
    }
}

fn table_of_contents(sections: &[Section]) -> Markup {
    html! {
        nav.contents aria-label="Sections" {
            @for title in sections.iter().filter_map(|section| section.title) {
                a href={ "#" (anchor(title)) } { (title) }
            }
        }
    }
}

/// The `id` of the section with this title.
fn anchor(title: &str) -> String {
    title.to_lowercase().replace(' ', "-")
}
