//! Draws a layout as one web page, which has no script and loads nothing.
//!
//! The templates escape everything but the style sheet. Links are relative, so that the page also works under a path
//! of another proxy.

mod chart;
mod elements;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::layout::{Element, Item, Section, Tone};
use super::{cautions, explain, report, words};
use crate::base::time::Time;
use crate::ledger::capacity::{CapacityPlan, Growth};
use crate::ledger::report::period::timestamp;
use crate::ledger::report::{Explanation, Report};
use crate::telemetry::Cautions;

/// The time ranges that the header offers: the value of `since`, and its label.
const RANGES: [(&str, &str); 4] = [("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("all", "All")];
/// A warm front, as weather maps draw it.
const LOGO_PATH: &str = "M0 12h3a5 5 0 0 1 10 0h4a5 5 0 0 1 10 0h3v2H0z";

/// What a page shows besides the ledger's figures: what the reader asked for, and the state of this process.
pub struct Page<'a> {
    /// The start of the time range, as the reader wrote it.
    pub since: &'a str,
    /// The end of the time range, as the reader wrote it.
    pub until: Option<&'a str>,
    pub growth: Growth,
    pub now: Time,
    /// What is wrong with this process, which no ledger shows.
    pub troubles: Vec<&'static str>,
    /// Where this process has lately held back, which no ledger shows either.
    pub cautions: Cautions,
}

impl Page<'_> {
    /// The status page.
    pub fn status(&self, report: &Report, plan: &CapacityPlan) -> String {
        let subject = if report.period.is_some() { words::period("Requests", report.period) } else { String::new() };
        let navigation = html! {
            nav.ranges aria-label="Time range" {
                @for (since, label) in RANGES {
                    @let is_current = since == self.since && self.until.is_none();
                    a href={ "?since=" (since) } aria-current=[is_current.then_some("true")] { (label) }
                }
            }
        };
        let mut troubles: Vec<Item> = self.troubles.iter().map(|trouble| Item::new(Tone::Bad, *trouble, "")).collect();
        troubles.extend(cautions::findings(&self.cautions));
        self.document(&subject, navigation, &report::sections(report, Some(plan), troubles))
    }

    /// The page about one request.
    pub fn explanation(&self, explanation: &Explanation) -> String {
        let navigation = html! {
            nav.ranges { a href="./" { "Back to the status" } }
        };
        self.document(&explain::title(explanation), navigation, &[explain::section(explanation)])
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
            Element::Items(items) => html! { ul.items { @for item in items { (item) } } },
            Element::Table(table) => html! { (table) },
            Element::Note(text) => html! { p.note { (elements::prose(text)) } },
            Element::Charts(charts) => html! { div.charts { @for chart in charts { (chart) } } },
            Element::GrowthForm => self.growth_form(),
            Element::Folded { heading, content } => html! {
                details.folded {
                    summary { (heading) }
                    (self.element(content))
                }
            },
        }
    }

    fn growth_form(&self) -> Markup {
        html! {
            form.growth action="#capacity" {
                input type="hidden" name="since" value=(self.since);
                @if let Some(until) = self.until { input type="hidden" name="until" value=(until); }
                label {
                    "Plan for "
                    input name="growth" type="number" min="0.01" max="10000" step="any"
                        value=(self.growth.times().to_string());
                    " times the traffic"
                }
                button { "Plan" }
            }
        }
    }

    fn footer(&self) -> Markup {
        let range = self.range_query();
        html! {
            footer {
                form action="explain" {
                    label {
                        "Explain a request "
                        input name="id" required size="26" placeholder="x-warmfront-request-id";
                    }
                    button { "Explain" }
                }
                p {
                    "warmfront " (env!("CARGO_PKG_VERSION"))
                    " · this replica, as of " (words::time(timestamp(self.now))) " UTC"
                    " · " a href={ "report.json?" (range) } { "report.json" }
                    " · " a href={ "plan.json?" (range) } { "plan.json" }
                    " · " a href="metrics" { "metrics" }
                }
            }
        }
    }

    /// The query string that asks for this page's time range.
    fn range_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("since", self.since);
        if let Some(until) = self.until {
            query.append_pair("until", until);
        }
        query.finish()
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
