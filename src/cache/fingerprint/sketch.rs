//! A list of hashes in bounded space, from which a later list can tell where it first differs.
//!
//! The items are laid out in a grid, row by row, and only the sum of each row and of each column is kept. An item that
//! changes shows in one row and one column, which together give its index.

use std::ops::{Range, RangeInclusive};

const MAX_ROWS: usize = 32;

/// The sums of a list's rows and columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sketch {
    /// How many items the list had.
    pub length: usize,
    pub rows: Vec<u16>,
    /// Where a row has more items than there are columns, neighbouring items share a column.
    pub columns: Vec<u16>,
}

/// How a list differs from the one that a sketch was made of. Its indexes are those of the newer list.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    /// The first difference is at one of these indexes. Usually there is just one.
    pub first: RangeInclusive<usize>,
    /// The items that may be new. It can hold a few too many.
    pub suspects: Vec<usize>,
}

impl Sketch {
    /// A single change can be placed exactly in a list of up to 32 times `max_columns` items.
    pub fn of(items: &[u64], max_columns: usize) -> Self {
        let column_count = row_length(items.len()).min(max_columns);
        Self::with_shape(items.len(), column_count, |index| items.get(index))
    }

    /// Compares a list that may have gained or lost items at the place where it changed.
    pub fn difference(&self, items: &[u64]) -> Option<Difference> {
        let row_length = row_length(self.length);
        let unshifted = self.like(|index| items.get(index));
        let Some(row) = unshifted.rows.iter().zip(&self.rows).position(|(new, old)| new != old) else {
            let added = self.length..items.len();
            return (!added.is_empty())
                .then(|| Difference { first: added.start..=added.start, suspects: added.collect() });
        };

        // The rows after that one are compared with the items as far from the list's end as they were before.
        let in_row = row * row_length..((row + 1) * row_length).min(self.length);
        let new_index = |index: usize| {
            if index < in_row.end { Some(index) } else { (index + items.len()).checked_sub(self.length) }
        };
        let aligned = self.like(|index| items.get(new_index(index)?));
        let changes = Changes {
            row_length,
            rows: subtract(&aligned.rows, &self.rows),
            columns: subtract(&aligned.columns, &self.columns),
        };
        let inserted = in_row.end..(in_row.end + items.len()).saturating_sub(self.length);
        let suspects = (0..self.length).filter(|index| changes.may_hold(*index)).filter_map(new_index).chain(inserted);
        Some(Difference {
            suspects: suspects.filter(|index| *index < items.len()).collect(),
            first: changes.first_in(in_row),
        })
    }

    /// The sketch of other items, in a grid of the same shape.
    fn like<'a>(&self, item: impl Fn(usize) -> Option<&'a u64>) -> Self {
        Self::with_shape(self.length, self.columns.len().max(1), item)
    }

    fn with_shape<'a>(length: usize, column_count: usize, item: impl Fn(usize) -> Option<&'a u64>) -> Self {
        let row_length = row_length(length);
        let mut rows = vec![0u16; length.div_ceil(row_length)];
        let mut columns = vec![0u16; column_count];
        for offset in 0..row_length {
            let column = &mut columns[offset * column_count / row_length];
            for (row, index) in rows.iter_mut().zip((offset..length).step_by(row_length)) {
                let term = item(index).map_or(0, |hash| term(*hash, index));
                *row = row.wrapping_add(term);
                *column = column.wrapping_add(term);
            }
        }
        Self { length, rows, columns }
    }
}

/// By how much each sum has changed.
struct Changes {
    row_length: usize,
    rows: Vec<u16>,
    columns: Vec<u16>,
}

impl Changes {
    fn row(&self, index: usize) -> u16 {
        self.rows.get(index / self.row_length).copied().unwrap_or_default()
    }

    fn column(&self, index: usize) -> u16 {
        self.columns.get(self.column_of(index)).copied().unwrap_or_default()
    }

    fn column_of(&self, index: usize) -> usize {
        index % self.row_length * self.columns.len() / self.row_length
    }

    fn may_hold(&self, index: usize) -> bool {
        self.row(index) != 0 && self.column(index) != 0
    }

    /// Narrows the first change down, given the indexes of the first row that has one.
    fn first_in(&self, row: Range<usize>) -> RangeInclusive<usize> {
        let candidates: Vec<usize> = row.clone().filter(|index| self.may_hold(*index)).collect();
        let (Some(&first), Some(&last)) = (candidates.first(), candidates.last()) else {
            return row.start..=row.end - 1;
        };
        // A column may have changed because of a later row. It is to blame for this one if there is no such row, or if
        // the two sums have changed by the same amount.
        let is_only_row = self.rows.iter().filter(|change| **change != 0).count() == 1;
        let culprit = candidates.iter().find(|index| is_only_row || self.column(**index) == self.row(**index));
        let Some(&culprit) = culprit else { return first..=last };
        let in_column = (culprit..row.end).take_while(|index| self.column_of(*index) == self.column_of(culprit));
        culprit..=in_column.last().unwrap_or(culprit)
    }
}

fn row_length(length: usize) -> usize {
    length.div_ceil(MAX_ROWS).max(1)
}

/// What an item adds to its row and its column. It depends on the index, so that a change of order shows.
fn term(hash: u64, index: usize) -> u16 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (hash ^ (index as u64).wrapping_mul(ODD)).wrapping_mul(ODD);
    ((mixed ^ (mixed >> 32)).wrapping_mul(ODD) >> 48) as u16
}

fn subtract(new: &[u16], old: &[u16]) -> Vec<u16> {
    new.iter().zip(old).map(|(new, old)| new.wrapping_sub(*old)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::digest::Digest;

    const COLUMNS: usize = 16;

    fn list(numbers: Range<usize>) -> Vec<u64> {
        numbers.map(|number| Digest::of(number.to_le_bytes()).low_bits()).collect()
    }

    fn difference(old: &[u64], edit: impl FnOnce(&mut Vec<u64>)) -> Difference {
        let mut new = old.to_vec();
        edit(&mut new);
        Sketch::of(old, COLUMNS).difference(&new).unwrap()
    }

    #[test]
    fn one_replaced_added_or_removed_item_is_placed_exactly() {
        for length in [1, 2, 31, 33, 81, 512] {
            let old = list(0..length);
            assert_eq!(Sketch::of(&old, COLUMNS).difference(&old), None);
            for at in 0..length {
                let replaced = difference(&old, |new| new[at] = 7);
                assert_eq!(replaced, Difference { first: at..=at, suspects: vec![at] });
                let added = difference(&old, |new| drop(new.splice(at..at, [7, 8, 9])));
                assert_eq!(added.first, at..=at, "{length}");
                assert!((at..at + 3).all(|index| added.suspects.contains(&index)), "{added:?}");
                assert!(added.suspects.len() <= 3 + COLUMNS, "{added:?}");
                assert_eq!(difference(&old, |new| drop(new.drain(at..=at))).first, at..=at, "{length}");
            }
        }
    }

    #[test]
    fn the_first_of_several_changes_is_placed_exactly_or_within_a_row() {
        let old = list(0..320);
        assert_eq!(difference(&old, |new| (new[47], new[201]) = (7, 8)).first, 47..=47);
        assert_eq!(difference(&old, |new| new[47..49].fill(7)).first, 47..=47);
        assert_eq!(difference(&old, |new| new.swap(43, 45)).first, 43..=43);
        assert_eq!(difference(&old, |new| new[47..200].fill(7)).first, 40..=49);
    }

    #[test]
    fn a_long_list_takes_no_more_room_and_is_placed_less_exactly() {
        let old = list(0..10_000);
        let sketch = Sketch::of(&old, COLUMNS);
        assert_eq!(sketch.rows.len() + sketch.columns.len(), MAX_ROWS + COLUMNS);
        let first = difference(&old, |new| new[6000] = 7).first;
        assert!(first.contains(&6000) && first.clone().count() <= 20, "{first:?}");
    }
}
