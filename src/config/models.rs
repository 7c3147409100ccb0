//! Reads files in the format of `config/models.toml`, and finds a model by any of its spellings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use toml::Spanned;

use super::error::{Document, Error, nearest};
use super::{UpstreamKind, values};
use crate::model::tokens::{ByKind, Lifetime, Prices, TokenKind};
use crate::model::{CacheStyle, Caching, Features, Model, Pricing};
use crate::wire::Api;

/// The models of one upstream.
pub(super) struct Models {
    known: HashMap<String, Variants>,
    unknown: Arc<Model>,
}

impl Models {
    pub fn get(&self, name: &str) -> &Arc<Model> {
        if let Some(found) = self.find(name) {
            return &found.own;
        }
        let Some((name, is_regional)) = without_platform(name) else { return &self.unknown };
        let found = self.find(name).or_else(|| self.find(&name.replace('.', "-")));
        found.map_or(&self.unknown, |found| if is_regional { &found.regional } else { &found.resold })
    }

    fn find(&self, name: &str) -> Option<&Variants> {
        self.known.get(name).or_else(|| self.known.get(without_date(name)?))
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} names", self.known.len())
    }
}

/// The files read so far, the later laid over the earlier.
#[derive(Clone)]
pub(super) struct ModelTable {
    entries: BTreeMap<String, Arc<ModelKeys>>,
    scale: f64,
}

impl ModelTable {
    pub fn built_in() -> Result<Self, Error> {
        let mut table = Self { entries: BTreeMap::new(), scale: 1.0 };
        table.extend(&Document::built_in("models.toml", include_str!("../../config/models.toml")))?;
        Ok(table)
    }

    /// Lays one more file over those read so far.
    pub fn extend(&mut self, document: &Document) -> Result<(), Error> {
        let file: ModelsFile = document.parse()?;
        self.scale = file.scale.map_or(self.scale, |scale| scale.0);
        for entry in file.model {
            let like = entry.like.as_ref().map(|like| self.named(like, document)).transpose()?;
            for name in &entry.names {
                let same = self.entries.get(name).or_else(|| self.entries.get(without_date(name)?));
                let entry = match like.as_ref().or(same) {
                    Some(base) => entry.clone().over(base),
                    None => entry.clone(),
                };
                self.entries.insert(name.clone(), Arc::new(entry));
            }
        }
        Ok(())
    }

    /// A price goes wherever its model is served. How it caches, and its features, hold only at its vendor.
    /// But a gateway passes Claude's markers on, so Claude caches there as it does at home.
    pub fn on(&self, kind: UpstreamKind) -> Self {
        let mut table = self.clone();
        for entry in table.entries.values_mut() {
            if entry.takes_cache_control(kind) {
                *entry = Arc::new(ModelKeys { features: None, prewarm: Some(false), ..ModelKeys::clone(entry) });
            } else if !kind.provider().traits().is_vendor || entry.kind.is_some_and(|vendor| vendor != kind) {
                *entry = Arc::new(ModelKeys {
                    caching: None,
                    minimum: None,
                    features: None,
                    prewarm: None,
                    ..ModelKeys::clone(entry)
                });
            }
        }
        table
    }

    /// The models as an upstream of this kind serves them.
    pub fn finish(self, kind: UpstreamKind) -> Models {
        let variants = |entry: &ModelKeys| {
            // No platform is known to pass the features on, and one that drops a deferred tool does so in silence.
            let resold =
                |scale| Arc::new(Model { features: Features::NONE, can_prewarm: false, ..entry.model(kind, scale) });
            Variants {
                own: Arc::new(entry.model(kind, self.scale)),
                resold: resold(self.scale),
                regional: resold(self.scale * entry.regional.map_or(1.0, |factor| factor.0)),
            }
        };
        Models {
            known: self.entries.iter().map(|(name, entry)| (name.clone(), variants(entry))).collect(),
            unknown: Arc::new(ModelKeys::default().model(kind, 1.0)),
        }
    }

    fn named(&self, name: &Spanned<String>, document: &Document) -> Result<Arc<ModelKeys>, Error> {
        self.entries.get(name.get_ref()).cloned().ok_or_else(|| {
            let fix = nearest(name.get_ref(), self.entries.keys().map(String::as_str));
            let fix = fix.map(|fix| format!("; did you mean `{fix}`?")).unwrap_or_default();
            document.error(name.span(), format!("no earlier entry names `{}`{fix}", name.get_ref()))
        })
    }
}

/// One model, by the way in which a request names it.
struct Variants {
    /// By its maker's own name.
    own: Arc<Model>,
    /// By the name that a gateway or a cloud gives it.
    resold: Arc<Model>,
    /// By a cloud's name for it in one region, which may cost more.
    regional: Arc<Model>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelsFile {
    scale: Option<Amount>,
    #[serde(default)]
    model: Vec<ModelKeys>,
}

/// One `[[model]]` entry. What it leaves out comes from the entry that it is laid over.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelKeys {
    names: Vec<String>,
    like: Option<Spanned<String>>,
    kind: Option<UpstreamKind>,
    prices: Option<PriceKeys>,
    long_prompt: Option<LongPrompt>,
    multipliers: Option<BTreeMap<String, Amount>>,
    regional: Option<Amount>,
    fees: Option<BTreeMap<String, Amount>>,
    caching: Option<CachingKeys>,
    minimum: Option<u32>,
    features: Option<Vec<Feature>>,
    /// These are not among `features`, because an entry that lists those would then turn them off unawares.
    prewarm: Option<bool>,
    drops_reasoning: Option<bool>,
    trailing_instructions: Option<bool>,
    cache_control: Option<bool>,
    tool_preamble: Option<u32>,
}

impl ModelKeys {
    fn over(self, base: &Self) -> Self {
        Self {
            kind: self.kind.or(base.kind),
            prices: self.prices.or(base.prices),
            long_prompt: self.long_prompt.or(base.long_prompt),
            multipliers: self.multipliers.or_else(|| base.multipliers.clone()),
            regional: self.regional.or(base.regional),
            fees: self.fees.or_else(|| base.fees.clone()),
            caching: self.caching.or(base.caching),
            minimum: self.minimum.or(base.minimum),
            features: self.features.or_else(|| base.features.clone()),
            prewarm: self.prewarm.or(base.prewarm),
            drops_reasoning: self.drops_reasoning.or(base.drops_reasoning),
            trailing_instructions: self.trailing_instructions.or(base.trailing_instructions),
            cache_control: self.cache_control.or(base.cache_control),
            tool_preamble: self.tool_preamble.or(base.tool_preamble),
            ..self
        }
    }

    fn model(&self, kind: UpstreamKind, scale: f64) -> Model {
        let provider = kind.provider().traits();
        let mut caching = provider.default_caching;
        if let Some(keys) = self.caching {
            caching = Caching { style: keys.style, short: keys.short.0, long: keys.long.map(|long| long.0), ..caching };
        }
        caching.minimum = self.minimum.unwrap_or(caching.minimum);
        let mut features = Features::NONE;
        if provider.is_vendor {
            for feature in self.features.iter().flatten() {
                features = features.with(feature.bit());
            }
        }
        if self.drops_reasoning == Some(true) {
            features = features.with(Features::DROPS_REASONING);
        }
        if self.trailing_instructions == Some(true) {
            features = features.with(Features::TRAILING_INSTRUCTIONS);
        }
        let tool_preamble = self.tool_preamble.unwrap_or(provider.default_tool_preamble);
        // At both vendors, the models that take breakpoints are the ones that take such a request.
        let can_prewarm = provider.is_vendor && self.prewarm.unwrap_or(caching.style != CacheStyle::Automatic);
        Model {
            pricing: self.pricing(scale),
            caching,
            features,
            can_prewarm,
            takes_cache_control: self.takes_cache_control(kind),
            tool_preamble,
        }
    }

    fn takes_cache_control(&self, kind: UpstreamKind) -> bool {
        self.cache_control == Some(true) && kind.provider().traits().main_api == Api::Chat
    }

    fn pricing(&self, scale: f64) -> Option<Pricing> {
        let prices = self.prices?;
        let listed = |amounts: &Option<BTreeMap<String, Amount>>| {
            amounts.iter().flatten().map(|(name, amount)| (name.clone(), amount.0)).collect()
        };
        Some(Pricing {
            prices: prices.per_token(scale, scale),
            long_prompt: self
                .long_prompt
                .map(|long| (long.above, prices.per_token(scale * long.input.0, scale * long.output.0))),
            multipliers: listed(&self.multipliers),
            fees: listed(&self.fees),
        })
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct PriceKeys {
    input: Amount,
    cache_read: Option<Amount>,
    cache_write_5m: Option<Amount>,
    cache_write_30m: Option<Amount>,
    cache_write_1h: Option<Amount>,
    cache_write_12h: Option<Amount>,
    output: Amount,
}

impl PriceKeys {
    fn per_token(&self, input_factor: f64, output_factor: f64) -> Prices {
        let input_side = |price: Option<Amount>| price.unwrap_or(self.input).0 * input_factor;
        ByKind(TokenKind::ALL.map(|kind| {
            let per_million = match kind {
                TokenKind::Input => input_side(None),
                TokenKind::Read => input_side(self.cache_read),
                TokenKind::Write(Lifetime::FiveMinutes) => input_side(self.cache_write_5m),
                TokenKind::Write(Lifetime::HalfHour) => input_side(self.cache_write_30m),
                TokenKind::Write(Lifetime::Hour) => input_side(self.cache_write_1h),
                TokenKind::Write(Lifetime::HalfDay) => input_side(self.cache_write_12h),
                TokenKind::Output => self.output.0 * output_factor,
            };
            per_million / 1e6
        }))
    }
}

/// Factors rather than prices, so that an entry that overrides the prices keeps the tier.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    above: u64,
    input: Amount,
    output: Amount,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct CachingKeys {
    style: CacheStyle,
    short: NamedLifetime,
    long: Option<NamedLifetime>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct NamedLifetime(Lifetime);

impl TryFrom<String> for NamedLifetime {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let expected = || format!("expected one of the lifetimes {:?}", Lifetime::ALL.map(Lifetime::name));
        Lifetime::named(&name).map(Self).ok_or_else(expected)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
struct Amount(#[serde(deserialize_with = "values::amount")] f64);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Feature {
    Deferral,
    ToolChanges,
    InlineTools,
    ForcedLoads,
}

impl Feature {
    fn bit(self) -> Features {
        match self {
            Self::Deferral => Features::DEFERRAL,
            Self::ToolChanges => Features::TOOL_CHANGES,
            Self::InlineTools => Features::INLINE_TOOLS,
            Self::ForcedLoads => Features::FORCED_LOADS,
        }
    }
}

/// `-20250929`, `-2026-03-05` or `-latest`. Any other ending may be another model, with another price.
fn without_date(name: &str) -> Option<&str> {
    let without = |shape: &str| {
        let (stem, ending) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits = |(byte, wanted): (u8, u8)| if wanted == b'#' { byte.is_ascii_digit() } else { byte == wanted };
        ending.bytes().zip(shape.bytes()).all(fits).then_some(stem)
    };
    ["-20######", "-20##-##-##", "-latest"].into_iter().find_map(without)
}

/// The vendor's own name within a gateway's, Vertex's or Bedrock's, and whether that names a region.
fn without_platform(name: &str) -> Option<(&str, bool)> {
    if let Some((vendor, name)) = name.split_once('/') {
        let is_known = matches!(vendor, "anthropic" | "openai" | "google" | "models" | "deepseek" | "moonshotai");
        return is_known.then_some((name, false));
    }
    if let Some((name, version)) = name.split_once('@') {
        return (version == "default" || version.bytes().all(|byte| byte.is_ascii_digit())).then_some((name, false));
    }
    let (region, name) = name.split_once("anthropic.")?;
    let name = name.strip_suffix("-v1:0").or(name.strip_suffix("-v1")).unwrap_or(name);
    match region {
        "" | "global." => Some((name, false)),
        "us." | "eu." | "apac." | "jp." | "au." => Some((name, true)),
        _ => None,
    }
}
