//! Reads files in the format of `config/models.toml`, and finds a model by any of its spellings.

mod family;
mod keys;
mod names;
mod prices;
mod schedule;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use serde::Deserialize;
use toml::Spanned;

use self::family::{Families, brand};
use self::keys::ModelKeys;
use self::names::{without_date, without_platform};
use self::prices::Amount;
use super::UpstreamKind;
use super::error::{Document, Error, nearest};
use crate::model::{Features, Model};
use crate::provider::bedrock::ModelId;
use crate::provider::cloud::{CloudApi, Zone};

/// How much more a model costs in AWS GovCloud.
const GOVERNMENT_FACTOR: f64 = 1.2;

/// The models of one upstream.
pub(super) struct UpstreamModels {
    table: ModelTable,
    kind: UpstreamKind,
    usual: OnceLock<Models>,
    /// A cloud's, for each of its APIs. Few of these are ever used, so each is made when it is first needed.
    by_cloud_api: [OnceLock<Models>; CloudApi::COUNT],
}

impl UpstreamModels {
    pub fn new(table: ModelTable, kind: UpstreamKind) -> Self {
        let usual = if kind.provider().traits().is_cloud { OnceLock::new() } else { table.finish(kind, None).into() };
        Self { table, kind, usual, by_cloud_api: Default::default() }
    }

    pub fn get(&self, name: &str) -> &Arc<Model> {
        self.usual.get_or_init(|| self.table.finish(self.kind, None)).get(name)
    }

    pub fn get_on_cloud(&self, api: CloudApi, zone: Zone, name: &str) -> &Arc<Model> {
        self.by_cloud_api[api as usize].get_or_init(|| self.table.finish(self.kind, Some(api))).get_in(zone, name)
    }
}

/// The models of one upstream, or of one of a cloud's APIs.
struct Models {
    known: HashMap<String, Variants>,
    /// What stands in for a model that is newer than the known ones of its family.
    successors: Families<Variants>,
    unknown: Arc<Model>,
}

impl Models {
    fn get(&self, name: &str) -> &Arc<Model> {
        if let Some(found) = self.find(name) {
            return &found.own;
        }
        let Some((name, is_regional)) = without_platform(name) else {
            return self.successor(name).map_or(&self.unknown, |found| &found.own);
        };
        let found = self.find(name).or_else(|| self.find(&name.replace('.', "-"))).or_else(|| self.successor(name));
        found.map_or(&self.unknown, |found| if is_regional { &found.regional } else { &found.resold })
    }

    /// Finds a model by a cloud's name for it.
    fn get_in(&self, zone: Zone, name: &str) -> &Arc<Model> {
        let bedrock_id = ModelId::parse(name);
        let makers_name = bedrock_id.as_ref().and_then(ModelId::makers_name);
        let makers_name = makers_name.or_else(|| Some(without_platform(name)?.0)).unwrap_or(name);
        let found = self.find(name).or_else(|| self.known.get(bedrock_id?.base));
        let found = found.or_else(|| self.find(makers_name)).or_else(|| self.successor(makers_name));
        found.map_or(&self.unknown, |found| match zone {
            Zone::Global => &found.own,
            Zone::Regional => &found.regional,
            Zone::Government => &found.government,
        })
    }

    fn find(&self, name: &str) -> Option<&Variants> {
        self.known.get(name).or_else(|| self.known.get(without_date(name)?))
    }

    fn successor(&self, name: &str) -> Option<&Variants> {
        let name = without_date(name).unwrap_or(name);
        self.successors.forerunner(name, |one, other| one.own.behaves_like(&other.own))
    }
}

impl fmt::Debug for UpstreamModels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} names", self.table.entries.len())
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
        table.extend(&Document::built_in("models.toml", include_str!("../../../config/models.toml")))?;
        Ok(table)
    }

    /// Lays one more file over those read so far.
    pub fn extend(&mut self, document: &Document) -> Result<(), Error> {
        let file: ModelsFile = document.parse()?;
        self.scale = file.scale.map_or(self.scale, |scale| scale.0);
        for entry in file.model {
            let like = entry.like.as_ref().map(|like| self.named(like, document)).transpose()?;
            for name in &entry.names {
                let find = |name: &str| self.entries.get(name).or_else(|| self.entries.get(without_date(name)?));
                let bedrock_id = ModelId::parse(name);
                let same = find(name).or_else(|| find(bedrock_id.as_ref()?.makers_name()?));
                // An id on Bedrock says where its model runs, so a price that is stated for one is the whole price.
                let is_priced_in_place = entry.has_prices() && (name.starts_with("arn:") || bedrock_id.is_some());
                let mut entry = match like.as_ref().or(same).cloned().or_else(|| self.forerunner(name)) {
                    Some(base) => entry.clone().over(&base),
                    None => entry.clone(),
                };
                entry.is_priced_in_place |= is_priced_in_place;
                self.entries.insert(name.clone(), Arc::new(entry));
            }
        }
        Ok(())
    }

    /// The entries as they hold on an upstream of this kind.
    pub fn on(&self, kind: UpstreamKind) -> Self {
        let entries = self.entries.iter().map(|(name, entry)| (name.clone(), Arc::new(entry.on(kind))));
        Self { entries: entries.collect(), scale: self.scale }
    }

    /// The models as an upstream of this kind serves them.
    fn finish(&self, kind: UpstreamKind, api: Option<CloudApi>) -> Models {
        let served = |entry: &ModelKeys| api.map_or_else(|| entry.clone(), |api| entry.on_cloud(kind, api));
        let variants = |entry: &ModelKeys, forerunner: Option<&str>| {
            let entry = served(entry);
            let model = |factor| {
                let scale = if entry.is_priced_in_place { self.scale } else { self.scale * factor };
                Model { forerunner: forerunner.map(Arc::from), ..entry.model(kind, scale) }
            };
            let own = Arc::new(model(1.0));
            let regional = model(entry.regional.map_or(1.0, |factor| factor.0));
            if api.is_some() {
                let government = Arc::new(model(GOVERNMENT_FACTOR));
                Variants { resold: own.clone(), own, regional: Arc::new(regional), government }
            } else {
                let regional = Arc::new(resold(regional));
                Variants { own, resold: Arc::new(resold(model(1.0))), government: regional.clone(), regional }
            }
        };
        Models {
            known: self.entries.iter().map(|(name, entry)| (name.clone(), variants(entry, None))).collect(),
            successors: Families::new(
                self.for_successors("").map(|(name, entry)| (name, variants(&entry, Some(name)))),
            ),
            unknown: Arc::new(served(&ModelKeys::default()).model(kind, 1.0)),
        }
    }

    /// What a new name's entry starts from, so that to give a new model a price does not take its features away.
    fn forerunner(&self, name: &str) -> Option<Arc<ModelKeys>> {
        let families = Families::new(self.for_successors(brand(name)));
        let entry = families.forerunner(without_date(name).unwrap_or(name), ModelKeys::behaves_like)?;
        Some(Arc::new(entry.clone()))
    }

    /// What successors would take from the entries whose names begin with `prefix`.
    fn for_successors(&self, prefix: &str) -> impl Iterator<Item = (&str, ModelKeys)> {
        let entries = self.entries.iter().filter(move |(name, _)| name.starts_with(prefix));
        entries.filter_map(|(name, entry)| Some((name.as_str(), entry.for_successor()?)))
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
    government: Arc<Model>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelsFile {
    scale: Option<Amount>,
    #[serde(default)]
    model: Vec<ModelKeys>,
}

/// A model under a platform's name for it, behind a gateway. No gateway is known to pass the features on, and one that drops a deferred
/// tool does so in silence. But the model still reads its prompt in the same order.
fn resold(model: Model) -> Model {
    let features = Features(model.features.0 & Features::TRAILING_INSTRUCTIONS.0);
    Model { features, can_prewarm: false, ..model }
}
