//! Finds the known model that a new one follows on from, by their names.

/// A model's major number does not leap further than this. Azure's `gpt-35-turbo` is not far newer than `gpt-6`.
const MAX_LEAP: u8 = 5;

/// Known models, each with the `T` that a successor would take from it.
pub(super) struct Families<T>(Vec<(Lineage, T)>);

/// What a name such as `claude-opus-5-6` or `gpt-6.1-sol` says about a model.
struct Lineage {
    /// All but the version. The first word is the brand, and the rest name a family within it.
    words: Vec<String>,
    version: Version,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    major: u8,
    minor: u8,
}

impl<T> Families<T> {
    pub fn new<'a>(models: impl Iterator<Item = (&'a str, T)>) -> Self {
        Self(models.filter_map(|(name, model)| Some((Lineage::of(name)?, model))).collect())
    }

    /// The newest known model of this name's family. Returns `None` if the name is of an older model, or of no known
    /// brand. A name of no known family must be as new as any of its brand.
    ///
    /// An API changes for a whole generation at once. So if another family of the brand has come nearer to the name's
    /// version, and its model is not `alike`, that one is the forerunner.
    pub fn forerunner(&self, name: &str, alike: impl Fn(&T, &T) -> bool) -> Option<&T> {
        let brand = brand(name);
        let of_brand = || self.0.iter().filter(|(known, _)| known.words[0] == brand);
        let newest_of_brand = of_brand().map(|(known, _)| known.version).max()?;
        let new = Lineage::of(name)?;
        let of_family = of_brand()
            .filter(|(known, _)| new.is_in_family_of(known))
            .max_by_key(|(known, _)| (known.words.len(), known.version));
        let to_reach = of_family.map_or(newest_of_brand, |(known, _)| known.version);
        if new.version < to_reach || new.version.major > newest_of_brand.major + MAX_LEAP {
            return None;
        }

        // Of one generation's models, those with the plainest names are the usual ones.
        let (generation, of_generation) = of_brand()
            .filter(|(known, _)| known.version <= new.version)
            .max_by_key(|(known, _)| (known.version, std::cmp::Reverse(known.words.len())))?;
        match of_family {
            Some((known, model)) if known.version == generation.version || alike(model, of_generation) => Some(model),
            _ => Some(of_generation),
        }
    }
}

/// The first word of a name, such as `claude`.
pub(super) fn brand(name: &str) -> &str {
    name.split_once('-').map_or(name, |(brand, _)| brand)
}

impl Lineage {
    /// Returns `None` for a name with no version.
    fn of(name: &str) -> Option<Self> {
        // Gateways and clients put options after a name, as in `:thinking` and `[1m]`.
        let name = name.split([':', '[']).next()?;
        let mut words = Vec::new();
        let mut numbers = Vec::new();
        for part in name.split(['-', '.']).take(MAX_PARTS) {
            match part.parse::<u8>() {
                Ok(number) if part.len() <= 2 && !words.is_empty() => numbers.push(number),
                _ => words.push(part.to_owned()),
            }
        }
        let version = Version { major: *numbers.first()?, minor: numbers.get(1).copied().unwrap_or(0) };
        Some(Self { words, version })
    }

    /// A word such as `preview` may follow a family's name, but the brand alone is no family of other names.
    fn is_in_family_of(&self, known: &Self) -> bool {
        self.words == known.words || (known.words.len() > 1 && self.words.starts_with(&known.words))
    }
}

/// Clients choose the names, and no real one has as many parts.
const MAX_PARTS: usize = 16;
