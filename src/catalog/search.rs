//! BM25 over names, descriptions and argument names. Equal inputs give equal orders, as a cached prefix needs.

use foldhash::HashMap;

use super::{Catalog, can_be_listed, names};
use crate::base::json::Maybe;

#[derive(Debug)]
pub struct Index {
    /// Each word's tools, with its weight in each.
    postings: HashMap<String, Vec<(u32, f32)>>,
}

impl Index {
    pub fn new(catalog: &Catalog) -> Self {
        let mut postings = HashMap::<String, Vec<(u32, f32)>>::default();
        let mut lengths = vec![0.0; catalog.tools.len()];
        for (at, tool) in catalog.tools.iter().enumerate().filter(|(_, tool)| can_be_listed(tool)) {
            let description = tool.description(catalog.api);
            let properties = tool.schema(catalog.api).get("properties").into_iter().flat_map(|all| all.members());
            let arguments = properties.filter_map(|property| property.key.string()).collect::<Vec<_>>().join(" ");
            for (text, weight) in [(&*tool.name, NAME_WEIGHT), (&description, 1.0), (&arguments, 1.0)] {
                for word in words(text).take(MOST_WORDS).map(stem) {
                    match postings.entry(word).or_default() {
                        list if list.last().is_some_and(|(last, _)| *last == at as u32) => {
                            list.last_mut().into_iter().for_each(|(_, count)| *count += weight)
                        }
                        list => list.push((at as u32, weight)),
                    }
                    lengths[at] += weight;
                }
            }
        }
        let count = lengths.len() as f32;
        let mean = (lengths.iter().sum::<f32>() / count).max(1.0);
        for list in postings.values_mut() {
            let rarity = (1.0 + (count - list.len() as f32 + 0.5) / (list.len() as f32 + 0.5)).ln();
            for (at, weight) in list {
                *weight = rarity * *weight * 2.2 / (*weight + 1.2 * (0.25 + 0.75 * lengths[*at as usize] / mean));
            }
        }
        Self { postings }
    }

    pub fn search(&self, catalog: &Catalog, query: &str, limit: usize) -> Vec<(usize, f32)> {
        let mut scores = vec![0.0; catalog.tools.len()];
        let mut asked: Vec<String> = words(query).take(MOST_WORDS).filter(|word| !is_filler(word)).map(stem).collect();
        asked.sort_unstable();
        asked.dedup();
        for (at, weight) in asked.iter().filter_map(|word| self.postings.get(word)).flatten() {
            scores[*at as usize] += weight;
        }
        let spelled = query.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
        let spelled: Vec<&str> =
            spelled.take(MOST_WORDS).filter(|word| word.contains(['_', '-']) || *word == query.trim()).collect();
        let mut exact = 0;
        for (score, tool) in
            scores.iter_mut().zip(&catalog.tools).filter(|(score, _)| **score > 0.0 && !spelled.is_empty())
        {
            if spelled.contains(&&*tool.name) {
                (*score, exact) = (*score + 2.0 * EXACT, exact + 1);
            } else if spelled.contains(&names::split(&tool.name).1) {
                *score += EXACT;
            }
        }
        let mut found: Vec<_> = scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0).collect();
        found.sort_by(|one, other| other.1.total_cmp(&one.1));
        found.truncate(limit.max(exact));
        found
    }
}

/// Lower-case words, with `camelCase` taken apart. Scripts without spaces count letter by letter.
pub fn words(text: &str) -> impl Iterator<Item = String> {
    let mut letters = text.chars().peekable();
    std::iter::from_fn(move || {
        let first = letters.find(|letter| letter.is_alphanumeric())?;
        let (mut word, mut last) = (first.to_lowercase().collect::<String>(), first);
        let unspaced = |letter: char| letter >= '\u{2e80}';
        let continues = |last: char, next: char| {
            let starts_word = unspaced(last) || unspaced(next) || (last.is_lowercase() && next.is_uppercase());
            next.is_alphanumeric() && !starts_word
        };
        while let Some(next) = letters.next_if(|next| continues(last, *next)) {
            word.extend(next.to_lowercase());
            last = next;
        }
        Some(word)
    })
}

/// Words that are common in requests and rare in descriptions, and so would count for too much.
fn is_filler(word: &str) -> bool {
    const FILLER: &str = "a also an and are as at be by can for from i in into is it like me my need of on or please \
        that the their them then this to using want what which with would you";
    word.len() <= 6 && FILLER.split(' ').any(|filler| filler == word)
}

/// Just enough for a plural to find its singular.
fn stem(mut word: String) -> String {
    if word.len() > 4 && word.ends_with("ies") {
        word.replace_range(word.len() - 3.., "y");
    } else if word.len() > 3 && word.ends_with('s') && !word.ends_with("ss") {
        word.pop();
    }
    word
}

const NAME_WEIGHT: f32 = 3.0;
const EXACT: f32 = 1000.0;
const MOST_WORDS: usize = 200;
