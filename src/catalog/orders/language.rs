//! Tells whether a sentence is in one of the languages that the vocabulary covers.

use std::sync::LazyLock;

use foldhash::HashSet;

/// A sentence with fewer words may well have none of the commonest, in any language.
const MIN_WORDS_TO_DOUBT: usize = 5;

/// English words that say nothing about when a tool is wanted.
const FILLER: &str = "a an the this that these those it its they them their one ones which what who and or of to for \
    in on at by with from about is are be has have had do does you your if when use used call tool function user users \
    ask asks asked want wants need needs request requests say says said specific given";

/// Frequent words of the known languages. Words of one or two letters are left out, as too many languages share them.
const FREQUENT: &str = "the and for with from that this are not all any get set list use you your can will has its \
    into when only new file files data name search create update delete add read return returns type text user tool \
    default optional string number value one more each which than such may but via per out show find \
    between about over using them their they what was have been must should always never also other like support supports \
    los las del una para por con que esta este cuando usuario devuelve sus uma não dos das com quando usuário \
    les des une pour dans avec est cet cette sur qui vous aux der die und ein eine einen für mit von wenn oder \
    dieses zurück gli della delle dei che questo questa nel utente het een voor deze naar wanneer gebruiker \
    для или при это этот этого если когда всегда перед все всех как что возвращает список";

/// These count as English only where no letter is foreign.
const SHORT_ENGLISH_WORDS: [&str; 11] = ["a", "an", "to", "of", "in", "on", "or", "if", "is", "it", "by"];

/// Endings that are common in English and rare elsewhere.
const ENGLISH_ENDINGS: [&str; 9] = ["tion", "tions", "ed", "ly", "ity", "ies", "ments", "ure", "ance"];

const ACCENTED_LETTERS: &str = "àáâãäçèéêëìíîïñòóôõöùúûüÿœßºª";

/// Letters that Russian has, and the other languages in its script mostly lack.
const RUSSIAN_LETTERS: [char; 3] = ['ы', 'э', 'ё'];

static FILLER_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLER.split_whitespace().collect());
static FREQUENT_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| FREQUENT.split_whitespace().collect());

/// `words` is the sentence, normalized.
pub fn is_known(sentence: &str, words: &str) -> bool {
    let mut familiar = 0;
    let mut foreign = 0;
    for word in words.split_whitespace() {
        if !word.chars().all(is_known_letter) {
            foreign += 1;
        } else if is_familiar(word) {
            familiar += 1;
        }
    }
    // One foreign word among familiar ones is a name or an example.
    if foreign > 0 {
        return familiar > foreign;
    }
    familiar > 0 || !may_be_foreign_prose(sentence, words)
}

/// Whether a sentence with no foreign letter and no familiar word is more than terse English, an example or code.
fn may_be_foreign_prose(sentence: &str, words: &str) -> bool {
    let distinct: HashSet<&str> = words.split_whitespace().collect();
    distinct.len() >= MIN_WORDS_TO_DOUBT
        && !SHORT_ENGLISH_WORDS.iter().any(|word| distinct.contains(word))
        && !sentence.contains(['"', '=', '_', '{', '[', '(', '/'])
        && !sentence.starts_with('-')
        && sentence.split_whitespace().skip(1).any(|word| word.starts_with(char::is_lowercase))
        && sentence.matches(',').count() * 3 < distinct.len()
}

pub fn is_filler(word: &str) -> bool {
    FILLER_WORDS.contains(word)
}

/// Whether a letter is Chinese, Japanese or Korean. There a cue may begin and end anywhere in a run of letters.
pub fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{3005}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

fn is_known_letter(letter: char) -> bool {
    letter.is_ascii() || is_unspaced(letter) || matches!(letter, 'а'..='я' | 'ё') || ACCENTED_LETTERS.contains(letter)
}

fn is_familiar(word: &str) -> bool {
    FREQUENT_WORDS.contains(word)
        || (word.len() > 4 && ENGLISH_ENDINGS.iter().any(|ending| word.ends_with(ending)))
        || word.contains(|letter| is_unspaced(letter) || RUSSIAN_LETTERS.contains(&letter))
}
