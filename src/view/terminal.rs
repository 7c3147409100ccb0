//! Draws sections as plain text.

use comfy_table::{CellAlignment, ContentArrangement, presets};

use super::{Block, Cell, Item, Section, Table, Tone};

pub(super) fn draw(title: &str, sections: &[Section]) -> String {
    let mut parts = vec![inert(title)];
    for section in sections {
        parts.extend((!section.title.is_empty()).then(|| format!("== {} ==", section.title)));
        parts.extend(section.blocks.iter().filter_map(|each| block(each, usize::MAX)));
    }
    parts.join("\n\n") + "\n"
}

fn block(shown: &Block, most_rows: usize) -> Option<String> {
    Some(match shown {
        Block::Tiles(facts) | Block::Facts(facts) => {
            plain(facts.iter().map(|(label, value)| vec![(*label).to_owned(), joined(value)]))
        }
        Block::Items(items) => plain(items.iter().map(item)),
        Block::Table(rows) => table(rows, most_rows),
        Block::Note(text) => plain([vec![inert(text)]]),
        Block::Folded(heading, inner) => {
            let heading = plain([vec![format!("{}\n{}", inert(&heading.text), inert(&heading.detail))]]);
            format!("{heading}\n{}", block(inner, FOLDED_ROWS)?)
        }
        Block::Charts(_) | Block::GrowthForm => return None,
    })
}

fn item(item: &Item) -> Vec<String> {
    let cases = item.cases.iter().map(|(text, example)| {
        let command = example.as_ref().map(|id| format!("\n  warmfront explain {}", inert(id)));
        format!("- {}{}", inert(text), command.unwrap_or_default())
    });
    let lines = [inert(&item.title), inert(&item.advice)].into_iter().chain(cases).filter(|line| !line.is_empty());
    let mark = if item.tone < Tone::Plain { "!" } else { "*" };
    vec![mark.to_owned(), lines.collect::<Vec<_>>().join("\n")]
}

fn table(table: &Table, most_rows: usize) -> String {
    let mut drawn = wrapping(table.rows.iter().take(most_rows).map(|row| row.iter().map(joined).collect()));
    drawn.load_style(presets::UTF8_BORDERS_ONLY).set_header(table.columns);
    drawn.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    match table.rows.len().saturating_sub(most_rows) {
        0 => drawn.to_string(),
        more => format!("{drawn}\n and {more} more in --json"),
    }
}

fn plain(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    wrapping(rows).load_style(presets::NOTHING).trim_fmt()
}

fn wrapping(rows: impl IntoIterator<Item = Vec<String>>) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH).add_rows(rows);
    table
}

fn joined(cell: &Cell) -> String {
    inert(&if cell.detail.is_empty() { cell.text.clone() } else { format!("{} ({})", cell.text, cell.detail) })
}

/// Clients choose names, and a terminal obeys what it is sent.
pub fn inert(text: &str) -> String {
    let reorders = |letter| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |letter: char| {
        if letter.is_control() || reorders(letter) { letter.escape_default().to_string() } else { letter.to_string() }
    };
    text.chars().map(shown).collect()
}

const WIDTH: u16 = 120;
const FOLDED_ROWS: usize = 14;
