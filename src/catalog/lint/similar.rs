//! Finds tools that read so much alike that a model could hardly tell them apart.
//!
//! Comparing every tool with every other would be too slow for a large catalog, so this uses MinHash. Each tool is put
//! into a few buckets, chosen by the least hashes of its words, and is compared only with the tools in the same
//! buckets.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::{schema, wording};
use crate::base::digest::Digest;
use crate::catalog::contract::Contract;

/// A tool goes into one bucket for each band, and a bucket is chosen by this many hashes. With these numbers, two tools
/// that are alike share some bucket 9,998 times in 10,000.
const BANDS: u64 = 8;
const HASHES_PER_BAND: usize = 4;

const MAX_TOOLS_PER_BUCKET: usize = 16;

/// A tool with fewer words than this is compared by its name alone.
const MIN_WORDS: usize = 4;

#[derive(PartialEq, Eq, Hash)]
struct BucketKey {
    band: u64,
    least_hashes: [u64; HASHES_PER_BAND],
}

/// For each tool, the index of an earlier one that is nearly the same, if there is one.
pub fn near_duplicates(contracts: &[Contract]) -> Vec<Option<usize>> {
    let vocabularies: Vec<Vec<u64>> = contracts.iter().map(vocabulary).collect();
    let mut first_by_name = HashMap::default();
    let mut buckets: HashMap<BucketKey, Vec<usize>> = HashMap::default();
    let mut duplicates = Vec::new();
    for (index, words) in vocabularies.iter().enumerate() {
        // Names that differ only in case and punctuation are alike, whatever the descriptions say.
        let plain_name = wording::words(&contracts[index].full_name()).concat();
        let first = *first_by_name.entry(plain_name).or_insert(index);
        let mut duplicate = (first != index).then_some(first);

        if words.len() >= MIN_WORDS {
            for band in 0..BANDS {
                let bucket = buckets.entry(bucket_key(words, band)).or_default();
                if duplicate.is_none() {
                    duplicate = bucket.iter().copied().find(|&other| are_alike(words, &vocabularies[other]));
                }
                if bucket.len() < MAX_TOOLS_PER_BUCKET {
                    bucket.push(index);
                }
            }
        }
        duplicates.push(duplicate);
    }
    duplicates
}

fn bucket_key(words: &[u64], band: u64) -> BucketKey {
    let hasher = FixedState::with_seed(0);
    let least_hashes = std::array::from_fn(|index| {
        // Hashing the band and the row with the word gives each of them a hash function of its own.
        let row = index + 1;
        words.iter().map(|word| hasher.hash_one((word, band, row))).min().unwrap_or_default()
    });
    BucketKey { band, least_hashes }
}

/// The sorted hashes of the words in a tool's name, description and argument names. Its server's name is left out.
fn vocabulary(contract: &Contract) -> Vec<u64> {
    let name = contract.name.rsplit("__").next().unwrap_or_default();
    let texts = [name, &contract.description].into_iter().chain(schema::fields(&contract.schema));
    let mut hashes: Vec<u64> =
        texts.flat_map(wording::words).map(|word| u128::from_le_bytes(Digest::of(word).0) as u64).collect();
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// Whether nine in ten of all their words are in both.
fn are_alike(one: &[u64], other: &[u64]) -> bool {
    let in_both = one.iter().filter(|word| other.binary_search(word).is_ok()).count();
    let in_either = one.len() + other.len() - in_both;
    in_both * 10 >= in_either * 9
}
