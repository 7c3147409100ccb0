//! Finds tools that read alike, by MinHash, so that no tool is compared with every other.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::{schema, wording};
use crate::base::digest::Digest;
use crate::catalog::contract::Contract;

/// For each tool, an earlier one that a model could hardly tell it from.
pub fn twins(contracts: &[Contract]) -> Vec<Option<usize>> {
    let vocabularies: Vec<_> = contracts.iter().map(vocabulary).collect();
    let mut buckets: HashMap<[u64; 1 + ROWS], Vec<usize>> = HashMap::default();
    let mut spellings = HashMap::default();
    let twin = |(index, words): (usize, &Vec<u64>)| {
        let first = *spellings.entry(wording::words(&contracts[index].full_name()).concat()).or_insert(index);
        let mut twin = (first != index).then_some(first);
        for band in (0..BANDS).filter(|_| words.len() >= FEWEST_WORDS) {
            let least = |row| words.iter().map(|word| FixedState::with_seed(0).hash_one((word, band, row))).min();
            let key = std::array::from_fn(|row| if row == 0 { band } else { least(row).unwrap_or_default() });
            let bucket = buckets.entry(key).or_default();
            twin = twin.or_else(|| bucket.iter().copied().find(|other| are_alike(words, &vocabularies[*other])));
            if bucket.len() < BUCKET {
                bucket.push(index);
            }
        }
        twin
    };
    vocabularies.iter().enumerate().map(twin).collect()
}

/// The hashes of the tool's words, sorted. Its server's name is left out.
fn vocabulary(contract: &Contract) -> Vec<u64> {
    let name = contract.name.rsplit("__").next().unwrap_or_default();
    let texts = [name, &contract.description].into_iter().chain(schema::fields(&contract.schema));
    let hash = |word: String| u128::from_le_bytes(Digest::of(word).0) as u64;
    let mut words: Vec<_> = texts.flat_map(wording::words).map(hash).collect();
    words.sort_unstable();
    words.dedup();
    words
}

/// Whether nine in ten of their words are shared.
fn are_alike(ours: &[u64], theirs: &[u64]) -> bool {
    let shared = ours.iter().filter(|word| theirs.binary_search(word).is_ok()).count();
    shared * 10 >= (ours.len() + theirs.len() - shared) * 9
}

/// Two tools that are alike share a bucket in some band 9,998 times in 10,000.
const BANDS: u64 = 8;
const ROWS: usize = 4;
const BUCKET: usize = 16;
const FEWEST_WORDS: usize = 4;
