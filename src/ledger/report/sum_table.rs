//! A table of sums that can be merged with another, and cut down to its heaviest lines.

use std::collections::hash_map;
use std::hash::Hash;

use foldhash::HashMap;

/// One line of sums for each key.
#[derive(Clone, Debug)]
pub struct SumTable<K, V>(pub HashMap<K, V>);

/// A line of a [`SumTable`].
pub trait SumLine {
    /// Adds another line that has the same key.
    fn merge(&mut self, other: Self);

    /// Heavier lines are kept, and listed first.
    fn weight(&self) -> f64;
}

impl<K, V> Default for SumTable<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Ord, V: SumLine> SumTable<K, V> {
    /// The `most` heaviest lines, heaviest first. Keys break ties, so that the order is the same every time.
    pub fn heaviest(self, most: usize) -> Vec<(K, V)> {
        let mut lines: Vec<_> = self.0.into_iter().collect();
        lines.sort_unstable_by(|(left_key, left), (right_key, right)| {
            right.weight().total_cmp(&left.weight()).then(left_key.cmp(right_key))
        });
        lines.truncate(most);
        lines
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (key, line) in other.0 {
            self.add(key, line);
        }
    }

    pub fn add(&mut self, key: K, line: V) {
        match self.0.entry(key) {
            hash_map::Entry::Occupied(mut known) => known.get_mut().merge(line),
            hash_map::Entry::Vacant(free) => {
                free.insert(line);
            }
        }
    }

    /// Removes all but the `most` heaviest lines, and returns what it removed.
    pub(super) fn trim(&mut self, most: usize) -> Vec<V> {
        if self.0.len() <= most {
            return Vec::new();
        }
        let mut lines = std::mem::take(self).heaviest(usize::MAX).into_iter();
        self.0 = lines.by_ref().take(most).collect();
        lines.map(|(_, line)| line).collect()
    }
}
