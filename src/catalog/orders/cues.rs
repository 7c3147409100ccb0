//! Finds the phrases of the vocabulary in a sentence, in one pass over it.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::language::is_unspaced;
use super::vocabulary::VOCABULARY;

/// What a phrase suggests about its sentence.
#[derive(Clone, Copy)]
pub enum Cue {
    /// It makes an order by itself: "whenever", "before replying".
    Order,
    /// Something is required or forbidden: "must", "always", "never".
    Duty,
    /// As a duty, but it may also head a mere note: "important".
    Emphasis,
    /// A verb for using a tool: "call", "consult".
    Call,
    /// The tool itself is what is called: "call this", "be used".
    ThisTool,
    /// The tool is the way to do something: "through this tool", "here".
    Means,
    /// A time or a condition: "when", "before".
    Occasion,
    /// A condition on what a person does: "if the user".
    Trigger,
    /// The conversation, or a party to it: "customer", "reply".
    Dialogue,
    /// "every", "any".
    Every,
    /// The sentence leans on the one before it: "in that case".
    RefersBack,
    /// Arguments and results: "parameter", "returns".
    Mechanics,
    /// The sentence speaks of a later call, by when the model has read the whole description: "again".
    Repetition,
    /// What follows if an order is ignored: "will result in".
    Consequence,
    /// A phrase that only looks like a cue, and hides those inside it: "after calling this".
    Harmless,
}

/// The cues in one sentence, as sets of bits.
#[derive(Clone, Copy, Default)]
pub struct Cues {
    anywhere: u16,
    at_start: u16,
}

impl Cues {
    /// `words` is a normalized sentence.
    pub fn of(words: &str) -> Self {
        let mut cues = Self::default();
        let mut hidden_until = 0;
        for (at, letter) in words.char_indices() {
            if at < hidden_until || !(letter == ' ' || is_unspaced(letter)) {
                continue;
            }
            let (found, length) = PHRASES.starting(&words[at..]);
            if found & bit(Cue::Harmless) != 0 {
                // The phrase's closing space is also the start of the next word.
                hidden_until = at + length - 1;
                continue;
            }
            cues.anywhere |= found;
            if at <= 1 {
                cues.at_start |= found;
            }
        }
        cues
    }

    pub fn has(self, cue: Cue) -> bool {
        self.anywhere & bit(cue) != 0
    }

    pub fn opens_with(self, cue: Cue) -> bool {
        self.at_start & bit(cue) != 0
    }
}

/// A text's words in lower case, with one space before and after each.
pub fn normalize(text: &str) -> String {
    let mut words = String::with_capacity(text.len() + 2);
    words.push(' ');
    for letter in text.chars() {
        if letter.is_alphabetic() {
            words.extend(letter.to_lowercase());
        } else if !words.ends_with(' ') {
            words.push(' ');
        }
    }
    if !words.ends_with(' ') {
        words.push(' ');
    }
    words
}

fn bit(cue: Cue) -> u16 {
    1 << cue as u16
}

static PHRASES: LazyLock<Trie> = LazyLock::new(|| {
    let mut trie = Trie { children: HashMap::default(), cues: vec![0] };
    for (cue, phrases) in VOCABULARY {
        for pattern in phrases.split(',') {
            for phrase in expand(pattern) {
                trie.insert(&spelled(&phrase), *cue);
            }
        }
    }
    trie
});

/// The phrases that a pattern stands for: `call|use it` is "call it" and "use it".
fn expand(pattern: &str) -> Vec<String> {
    let mut phrases = vec![String::new()];
    for choices in pattern.split_whitespace() {
        let longer = phrases.iter().flat_map(|start| choices.split('|').map(move |word| format!("{start} {word}")));
        phrases = longer.collect();
    }
    phrases
}

/// A phrase as it stands in a normalized sentence. It has no space where it may be part of a longer word.
fn spelled(phrase: &str) -> String {
    let words = normalize(phrase);
    if words.chars().any(is_unspaced) {
        words.trim().to_owned()
    } else if phrase.ends_with('*') {
        words.trim_end().to_owned()
    } else {
        words
    }
}

/// Phrases, stored letter by letter. A node is a number, and the root is zero.
struct Trie {
    children: HashMap<(usize, char), usize>,
    /// For each node, the cues of the phrase that ends there.
    cues: Vec<u16>,
}

impl Trie {
    fn insert(&mut self, phrase: &str, cue: Cue) {
        let mut node = 0;
        for letter in phrase.chars() {
            node = *self.children.entry((node, letter)).or_insert(self.cues.len());
            if node == self.cues.len() {
                self.cues.push(0);
            }
        }
        self.cues[node] |= bit(cue);
    }

    /// The cues of all phrases with which a text starts, and the bytes in the longest of them.
    fn starting(&self, text: &str) -> (u16, usize) {
        let mut node = 0;
        let mut found = 0;
        let mut length = 0;
        for (at, letter) in text.char_indices() {
            let Some(&child) = self.children.get(&(node, letter)) else { break };
            node = child;
            if self.cues[node] != 0 {
                found |= self.cues[node];
                length = at + letter.len_utf8();
            }
        }
        (found, length)
    }
}
