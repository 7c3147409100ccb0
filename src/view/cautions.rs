//! Findings about where this process has held back for safety's sake, and what the operator can do about it.

use std::sync::Arc;

use super::layout::{Item, Tone};
use super::words::{self, counted};
use crate::ledger::report::period::timestamp;
use crate::ledger::row::Fallback;
use crate::telemetry::{Cautions, Scope, Sighting, entry_to_add};

const MAX_CASES: usize = 12;

pub fn findings(cautions: &Cautions) -> Vec<Item> {
    let findings = [
        suspensions(&cautions.suspensions),
        unknown_features(&cautions.unknown_features),
        new_models(&cautions.new_models),
        unmatched_globs(&cautions.unmatched_globs),
        dropped_reasoning(&cautions.dropped_reasoning),
        fallbacks(&cautions.fallbacks),
        underused_tools(&cautions.underused_tools),
    ];
    findings.into_iter().flatten().collect()
}

fn suspensions(sightings: &[Sighting<Fallback>]) -> Option<Item> {
    let advice = "Requests succeed without them, but save less. They are tried again at the time shown. If this keeps \
                  coming back, correct the model's `features` or `caching` in a `models` file, or set `defer = false` \
                  for the upstream.";
    let item = Item::new(Tone::Warning, "Changes that an upstream keeps refusing are suspended", advice);
    with_cases(item, sightings, |sighting| {
        let until = words::time(timestamp(sighting.at));
        format!("No {} for {}, until {until} UTC", left_out(sighting.what), whose(&sighting.scope))
    })
}

fn unknown_features(sightings: &[Sighting<Arc<str>>]) -> Option<Item> {
    let advice = "A hidden turn might collide with it, so their tools are not deferred. Upgrade warmfront, or if the \
                  feature is harmless, add its name to `tools.harmless`.";
    let item = Item::new(Tone::Warning, "Conversations use a feature that warmfront does not know", advice);
    with_cases(item, sightings, |sighting| format!("`{}` in {}", sighting.what, how_often(sighting)))
}

fn new_models(sightings: &[Sighting<Arc<str>>]) -> Option<Item> {
    let advice = "Each has the features and cache rules of the known model that it follows, but no price. Add a \
                  `[[model]]` entry for it to the file that the `models` setting names, or upgrade warmfront.";
    let item = Item::new(Tone::Warning, "Models are newer than warmfront's table", advice);
    with_cases(item, sightings, |sighting| {
        format!("Add {}. Seen in {}", entry_to_add(&sighting.scope.model, Some(&sighting.what)), how_often(sighting))
    })
}

fn unmatched_globs(warnings: &[Arc<str>]) -> Option<Item> {
    let advice = "Check their spelling and their case. Of the `[[agents]]` entries, only the first that matches applies. \
                  A glob leaves this list as soon as a new conversation matches it.";
    let item = Item::new(Tone::Warning, "Globs in the settings match nothing", advice);
    with_cases(item, warnings, ToString::to_string)
}

fn dropped_reasoning(sightings: &[Sighting<()>]) -> Option<Item> {
    let advice = "It does so when the prompt before that reasoning has changed. Look under the misses for a client that \
                  changes its tools, system prompt or history, and check that every replica shares one Redis.";
    let item = Item::new(Tone::Warning, "The provider kept earlier reasoning from the model", advice);
    with_cases(item, sightings, |sighting| format!("In {}", how_often(sighting)))
}

fn fallbacks(sightings: &[Sighting<Fallback>]) -> Option<Item> {
    let advice = "The upstream refused them as we had rewritten them, and their clients saw no error. There is nothing \
                  to do unless this leads to a suspension.";
    let item = Item::new(Tone::Plain, "Requests were sent again with fewer of our changes", advice);
    with_cases(item, sightings, |sighting| format!("No {} in {}", left_out(sighting.what), how_often(sighting)))
}

fn underused_tools(sightings: &[Sighting<Arc<str>>]) -> Option<Item> {
    let advice = "The model seems to need their descriptions to know when to call them. A name that says more may let \
                  one be deferred again. To keep one resident for good, add it to `tools.resident`.";
    let item = Item::new(Tone::Plain, "Tools are resident because they were called less when deferred", advice);
    with_cases(item, sightings, |sighting| format!("`{}` for {}", sighting.what, whose(&sighting.scope)))
}

/// Returns `None` if there is no case.
fn with_cases<T>(mut item: Item, sightings: &[T], describe: impl Fn(&T) -> String) -> Option<Item> {
    if sightings.is_empty() {
        return None;
    }
    for sighting in sightings.iter().take(MAX_CASES) {
        item = item.with_case(describe(sighting));
    }
    if sightings.len() > MAX_CASES {
        item = item.with_case(format!("And {} more", sightings.len() - MAX_CASES));
    }
    Some(item)
}

fn left_out(fallback: Fallback) -> &'static str {
    match fallback {
        Fallback::WithoutAdditions => "added cache markers or options",
        Fallback::ClientsRequest => "deferral",
    }
}

fn how_often<T>(sighting: &Sighting<T>) -> String {
    let last = words::time(timestamp(sighting.at));
    format!("{} of {}, last at {last} UTC", counted(sighting.requests, "request"), whose(&sighting.scope))
}

fn whose(scope: &Scope) -> String {
    format!("tenant {} with {} on {}", words::name(&scope.tenant), words::name(&scope.model), scope.upstream)
}
