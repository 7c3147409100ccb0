//! The pages about one request or a few: their explanation, and what a capture has kept of them.

use maud::{Markup, Render, html};

use super::Page;
use crate::ledger::report::matches::Matches;
use crate::telemetry::capture::{Capture, CapturedRequest};
use crate::view::diff::{Diff, DiffLine};
use crate::view::layout::Link;
use crate::view::words::counted;
use crate::view::{capture, explain};

impl Page {
    /// The page about the request, or the requests, that have an id.
    pub fn explanation(&self, matches: &Matches) -> String {
        let mut section = explain::section(matches);
        if let (Some(capture), Some(only)) = (&self.capture, matches.only())
            && let Some(link) = capture::link_to(capture, only.entry.id)
        {
            section.elements.insert(0, link);
        }
        self.document(&explain::title(matches), self.way_back(), &[section])
    }

    /// The page that lists what a capture holds.
    pub fn capture_overview(&self, capture: &Capture) -> String {
        self.document("Capture", self.way_back(), &[capture::overview(capture, self.now)])
    }

    /// The page that shows what went upstream for one request.
    pub fn captured_request(&self, request: &CapturedRequest) -> String {
        self.document(&format!("Capture of request {}", request.id), self.way_back(), &[capture::request(request)])
    }

    pub(super) fn links(&self, links: &[Link]) -> Markup {
        html! {
            ul.links {
                @for Link { text, path, id } in links {
                    @let target = match id {
                        Some(id) => self.selection.link_with(path, &[("id", id)]),
                        None => self.selection.link(path),
                    };
                    li { a href=(target) { (text) } }
                }
            }
        }
    }
}

impl Render for Diff {
    fn render(&self) -> Markup {
        html! {
            pre.diff tabindex="0" {
                @for line in &self.lines {
                    @match line {
                        DiffLine::Same(text) => span { "  " (text) "\n" },
                        DiffLine::Added(text) => ins { "+ " (text) "\n" },
                        DiffLine::Removed(text) => del { "- " (text) "\n" },
                        DiffLine::Unchanged(lines) => i { "… " (counted(*lines as u64, "unchanged line")) "\n" },
                        DiffLine::Cut(lines) => i {
                            "… no room for " (counted(*lines as u64, "line")) "; the JSON has the whole bodies\n"
                        },
                    }
                }
            }
        }
    }
}
