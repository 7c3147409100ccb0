//! Templates for lists, tables and the text in them.

use maud::{Markup, Render, html};

use super::Selection;
use crate::view::layout::{Cell, DataTable, Fact, Item, Tone};

/// The entries of a description list.
pub fn facts(facts: &[Fact]) -> Markup {
    html! {
        @for fact in facts {
            div {
                dt { (fact.label) }
                dd { (fact.value) }
            }
        }
    }
}

/// Text in which each pair of backticks marks code. A backtick without a partner stays as it is.
pub fn prose(text: &str) -> Markup {
    let parts: Vec<&str> = text.split('`').collect();
    html! {
        @for (index, part) in parts.iter().enumerate() {
            @if index % 2 == 0 {
                (part)
            } @else if index + 1 < parts.len() {
                code { (part) }
            } @else {
                "`" (part)
            }
        }
    }
}

/// An item of a list. Its links keep the reader's `selection`.
pub fn item(item: &Item, selection: &Selection) -> Markup {
    html! {
        li class=(class(item.tone)) {
            strong { (prose(&item.title)) }
            p { (prose(&item.advice)) }
            @for case in &item.cases {
                small {
                    (prose(&case.text))
                    @if let Some(id) = &case.example {
                        " · " a href=(selection.link_with("explain", &[("id", id)])) { "example" }
                    }
                }
            }
        }
    }
}

impl Render for DataTable {
    fn render(&self) -> Markup {
        html! {
            div.scroll tabindex="0" role="region" aria-label=(self.caption) {
                table {
                    thead {
                        tr { @for column in self.columns { th { (column) } } }
                    }
                    tbody {
                        @for row in &self.rows {
                            // A row with no label belongs to the row above it.
                            tr class=[row[0].text.is_empty().then_some("continued")] {
                                // A narrow screen has no header row, so each cell shows its column's name.
                                @for (cell, column) in row.iter().zip(self.columns) {
                                    td data-name=(column) { (cell) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

impl Render for Cell {
    fn render(&self) -> Markup {
        html! {
            span class=(class(self.tone)) {
                (prose(&self.text))
                @if let Some(share) = self.meter {
                    span.meter { i style=(format!("width:{:.0}%", share.clamp(0.0, 1.0) * 100.0)) {} }
                }
            }
            @if !self.detail.is_empty() { small { (prose(&self.detail)) } }
        }
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "bad",
        Tone::Warning => "warning",
        Tone::Plain => "plain",
        Tone::Good => "good",
    }
}

#[cfg(test)]
mod tests {
    use super::prose;

    #[test]
    fn paired_backticks_mark_code_and_everything_is_escaped() {
        assert_eq!(prose("a `<b>` & `c").into_string(), "a <code>&lt;b&gt;</code> &amp; `c");
    }
}
