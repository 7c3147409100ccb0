//! Finds the lines in which a system prompt differs from the pinned one, and puts that into words for the model.

use bytes::Bytes;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::wording;
use crate::base::json::Json;
use crate::cache::fingerprint::is_small_edit;

/// Comparing takes time that grows with the square of the lines, so a longer prompt is not compared.
const MAX_LINES: usize = 8000;

const LONG_LINE_BYTES: usize = 200;
const MAX_CHANGES: usize = 50;

/// How a system prompt differs from the pinned one.
#[derive(Debug, PartialEq, Eq)]
pub enum SystemChange {
    None,
    /// A few lines were replaced or added. This is the update that says so.
    Lines(String),
    /// A line was only removed, or much has changed. An update could not say that as clearly as the new prompt does.
    TooMuch,
}

/// Compares two prompts, each given as the JSON strings of its blocks.
pub fn compare(pinned: &[Bytes], current: &[Bytes]) -> SystemChange {
    if pinned.len() != current.len() {
        return SystemChange::TooMuch;
    }
    let mut changes = Changes::default();
    for (old, new) in pinned.iter().zip(current).filter(|(old, new)| old != new) {
        let Some((old, new)) = Json::known(old).text().zip(Json::known(new).text()) else {
            return SystemChange::TooMuch;
        };
        if changes.add_block(&old, &new).is_none() {
            return SystemChange::TooMuch;
        }
    }
    let prompt_bytes: usize = current.iter().map(Bytes::len).sum();
    if !is_small_edit(changes.new_bytes.max(changes.old_bytes) as u64, prompt_bytes as u64) {
        SystemChange::TooMuch
    } else if changes.sentences.is_empty() {
        SystemChange::None
    } else {
        SystemChange::Lines(wording::system_update(&changes.sentences.join("\n")))
    }
}

#[derive(Default)]
struct Changes {
    sentences: Vec<String>,
    old_bytes: usize,
    new_bytes: usize,
}

impl Changes {
    /// Returns `None` for a change that an update cannot make.
    fn add_block(&mut self, old: &str, new: &str) -> Option<()> {
        let (old, new) = (lines_of(old)?, lines_of(new)?);
        for change in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, old_range, new_range) = change.as_tag_tuple();
            if tag == DiffTag::Equal {
                continue;
            }
            if old_range.len() > new_range.len() {
                return None;
            }
            let line_before = old_range.start.checked_sub(1).map(|before| old[before]);
            // The model must be able to tell which line is meant, so one that occurs twice is named by the one before it.
            let is_unique = |line: &str| old.iter().filter(|other| **other == line).count() == 1;
            let is_clear = old[old_range.clone()].iter().any(|line| is_unique(line));
            if !is_clear && !line_before.is_none_or(is_unique) {
                return None;
            }
            let (old_lines, new_lines) = (old[old_range].join("\n"), new[new_range].join("\n"));
            self.old_bytes += old_lines.len();
            self.new_bytes += new_lines.len();
            self.sentences.push(match tag {
                DiffTag::Insert => wording::lines_added(line_before, &new_lines),
                _ if is_clear => wording::lines_replaced(&old_lines, &new_lines),
                _ => wording::lines_replaced_after(line_before, &old_lines, &new_lines),
            });
            if self.sentences.len() > MAX_CHANGES {
                return None;
            }
        }
        Some(())
    }
}

/// A text's lines, without the blank ones, which tell the model nothing. Each sentence of a long line counts as one.
fn lines_of(text: &str) -> Option<Vec<&str>> {
    let mut lines = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if line.len() > LONG_LINE_BYTES {
            lines.extend(line.split_inclusive(". ").map(str::trim_end));
        } else {
            lines.push(line);
        }
    }
    (lines.len() <= MAX_LINES).then_some(lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::json::quote;

    fn change(old: &str, new: &str) -> SystemChange {
        compare(&[quote(old).into()], &[quote(new).into()])
    }

    #[test]
    fn a_line_that_replaces_another_names_it_and_no_other() {
        let SystemChange::Lines(update) =
            change("Be kind.\nIt is 9:00.\nBe brief.", "Be kind.\nIt is 9:05.\nBe brief.")
        else {
            panic!("no update");
        };
        assert!(
            update.contains("It is 9:00.") && update.contains("It is 9:05.") && !update.contains("Be "),
            "{update}"
        );
    }

    #[test]
    fn an_added_line_says_where_it_goes() {
        let SystemChange::Lines(update) =
            change("Never do these:\nAlways do these:", "Never do these:\nRefund.\nAlways do these:")
        else {
            panic!("no update");
        };
        assert!(update.contains("Never do these:") && update.contains("Refund."), "{update}");
    }

    #[test]
    fn a_line_that_occurs_twice_is_named_by_its_place() {
        let orders = |status| format!("Order 1\nStatus: open\nOrder 2\nStatus: {status}");
        let SystemChange::Lines(update) = change(&orders("open"), &orders("refunded")) else { panic!("no update") };
        assert!(update.contains("Order 2") && !update.contains("Order 1"), "{update}");
    }

    #[test]
    fn only_the_changed_sentence_of_a_long_line_is_given() {
        let prompt = |time| format!("{}It is {time}. Be brief.", "Be kind to all. ".repeat(300));
        let SystemChange::Lines(update) = change(&prompt("9:00"), &prompt("9:05")) else { panic!("no update") };
        assert!(update.contains("It is 9:05.") && !update.contains("Be "), "{update}");
    }

    #[test]
    fn a_removal_or_a_large_change_is_no_update() {
        assert_eq!(change("Be kind.\nYou may refund.", "Be kind."), SystemChange::TooMuch);
        assert_eq!(change("It is 9:00.\nYou may refund.", "It is 9:05."), SystemChange::TooMuch);
        assert_eq!(change("Be kind.", &"Be stern. ".repeat(60)), SystemChange::TooMuch);
    }

    #[test]
    fn line_endings_and_blank_lines_are_no_change() {
        assert_eq!(change("Be kind.\nBe brief.", "Be kind.\r\n\r\nBe brief.\n"), SystemChange::None);
    }
}
