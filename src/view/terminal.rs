//! Draws a layout as plain text.

use comfy_table::{CellAlignment, ContentArrangement, presets};

use super::layout::{Cell, DataTable, Element, Item, Section};

const WIDTH: u16 = 120;
/// A terminal cannot fold a table away, so it shows only this many of its rows.
const FOLDED_ROWS: usize = 14;

pub(super) fn draw(title: &str, sections: &[Section]) -> String {
    let mut paragraphs = vec![inert(title)];
    for section in sections {
        if let Some(title) = section.title {
            paragraphs.push(format!("== {title} =="));
        }
        for element in &section.elements {
            if let Some(text) = draw_element(element, usize::MAX) {
                paragraphs.push(text);
            }
        }
    }
    paragraphs.join("\n\n") + "\n"
}

/// Escapes the characters that a terminal would obey instead of showing. Clients choose the names that we print.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || changes_direction {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Returns `None` for the elements that only the page shows.
fn draw_element(element: &Element, max_rows: usize) -> Option<String> {
    match element {
        Element::Tiles(facts) | Element::Facts(facts) => {
            Some(borderless(facts.iter().map(|fact| vec![fact.label.to_owned(), cell_text(&fact.value)])))
        }
        Element::Items(items) => Some(borderless(items.iter().map(item_row))),
        Element::Table(table) => Some(draw_table(table, max_rows)),
        Element::Note(text) => Some(paragraph(inert(text))),
        Element::Links(links) => Some(borderless(links.iter().map(|link| vec![inert(&link.text)]))),
        Element::Folded { heading, content } | Element::Opened { heading, content } => {
            let heading = paragraph(format!("{}\n{}", inert(&heading.text), inert(&heading.detail)));
            let content = draw_element(content, FOLDED_ROWS)?;
            Some(format!("{heading}\n{content}"))
        }
        Element::Charts(_) | Element::Diff(_) | Element::GrowthForm => None,
    }
}

/// An item as two columns: a bullet, and its text.
fn item_row(item: &Item) -> Vec<String> {
    let mut lines = vec![inert(&item.title), inert(&item.advice)];
    lines.retain(|line| !line.is_empty());
    for case in &item.cases {
        lines.push(format!("- {}", inert(&case.text)));
        if let Some(id) = &case.example {
            lines.push(format!("  warmfront explain {}", inert(id)));
        }
    }
    let bullet = if item.tone.needs_attention() { "!" } else { "*" };
    vec![bullet.to_owned(), lines.join("\n")]
}

fn draw_table(table: &DataTable, max_rows: usize) -> String {
    let mut drawn = wrapped(table.rows.iter().take(max_rows).map(|row| row.iter().map(cell_text).collect()));
    drawn.load_style(presets::UTF8_BORDERS_ONLY).set_header(table.columns);
    for column in drawn.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    match table.rows.len().saturating_sub(max_rows) {
        0 => drawn.to_string(),
        omitted => format!("{drawn}\n and {omitted} more in --json"),
    }
}

/// A table that is as wide as it needs to be, so that each row is one line. Its first `labels` columns hold words.
pub(super) fn draw_wide_table(columns: &[&str], labels: usize, rows: &[Vec<Cell>]) -> String {
    let mut drawn = comfy_table::Table::new();
    drawn.add_rows(rows.iter().map(|row| row.iter().map(cell_text).collect::<Vec<_>>()));
    drawn.load_style(presets::UTF8_BORDERS_ONLY).set_header(columns);
    for column in drawn.column_iter_mut().skip(labels) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    drawn.to_string()
}

fn cell_text(cell: &Cell) -> String {
    if cell.detail.is_empty() { inert(&cell.text) } else { inert(&format!("{} ({})", cell.text, cell.detail)) }
}

/// Wraps text to the width of the tables.
fn paragraph(text: String) -> String {
    borderless([vec![text]])
}

fn borderless(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    wrapped(rows).load_style(presets::NOTHING).trim_fmt()
}

fn wrapped(rows: impl IntoIterator<Item = Vec<String>>) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH).add_rows(rows);
    table
}
