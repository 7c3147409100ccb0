use serde_json::Value;

use super::*;
use crate::cache::chain::PrefixChain;
use crate::cache::estimator::Calibration;
use crate::model::{CacheStyle, Caching};
use crate::planner::breakpoints::{Evidence, WantedLifetimes, place};
use crate::wire::parse_cache::ParseCache;
use crate::wire::prompt::{MarkerEdit, Place, Prompt};
use crate::wire::request::{Bounds, Request};

const SHORT: Option<Lifetime> = Some(Lifetime::FiveMinutes);
const LONG: Option<Lifetime> = Some(Lifetime::Hour);
const SYSTEM: Place = Place::System(0);

fn wanted(system: Option<Lifetime>, tail: Option<Lifetime>) -> WantedLifetimes {
    WantedLifetimes { shared: [None, None, system, None], tail, may_add: true }
}

fn text(bytes: usize) -> Value {
    json!({"type": "text", "text": "x".repeat(bytes)})
}

fn marked(mut block: Value, marker: Value) -> Value {
    block["cache_control"] = marker;
    block
}

/// Our edits to a Messages request with one system block and one user message, of which `live` segments are cached.
fn edits(system: Value, blocks: Vec<Value>, wanted: WantedLifetimes, live: usize) -> Vec<MarkerEdit> {
    let body = json!({"model": "m", "system": [system], "messages": [{"role": "user", "content": blocks}]});
    let bounds = Bounds { nesting: 64, tools: 100 };
    let request = Request::read(Api::Messages.into(), body.to_string().into(), AGENT, bounds, &ParseCache::new(0));
    let request = request.ok().unwrap();
    let caching = Caching { style: CacheStyle::Explicit, minimum: 1024, short: Lifetime::FiveMinutes, long: LONG };
    let mut chain = PrefixChain::of(&Prompt::of(&request), &request, AGENT, caching, None);
    let mut edits = Vec::new();
    place(
        &mut chain,
        &mut edits,
        &wanted,
        Evidence { live, repeated: 0, habits: &Default::default(), are_own_habits: true },
        &Calibration::default().estimator(0),
    );
    edits
}

#[test]
fn the_system_prompt_and_the_tail_get_the_lifetimes_that_are_wanted() {
    assert_eq!(
        edits(text(8000), vec![text(10)], wanted(LONG, SHORT), 0),
        [MarkerEdit::Add(SYSTEM, LONG), MarkerEdit::Add(Place::Message(0, 0), None)]
    );
    assert_eq!(edits(text(8000), vec![text(10)], wanted(SHORT, None), 0), [MarkerEdit::Add(SYSTEM, None)]);
}

#[test]
fn a_prefix_below_the_minimum_gets_no_marker() {
    let found = edits(text(100), vec![text(8000)], wanted(SHORT, SHORT), 0);
    assert_eq!(found, [MarkerEdit::Add(Place::Message(0, 0), None)]);
}

#[test]
fn no_marker_outlives_one_before_it() {
    let named_short = marked(text(8000), json!({"type": "ephemeral", "ttl": "5m"}));
    let found = edits(named_short, vec![text(10)], wanted(LONG, LONG), 0);
    assert_eq!(found, [MarkerEdit::Add(Place::Message(0, 0), None)]);

    let named_long = marked(text(10), json!({"type": "ephemeral", "ttl": "1h"}));
    assert_eq!(edits(text(8000), vec![named_long], wanted(SHORT, SHORT), 0), [MarkerEdit::Add(SYSTEM, LONG)]);
}

#[test]
fn where_we_may_add_nothing_a_marker_with_no_lifetime_still_gets_one() {
    let open = marked(text(8000), json!({"type": "ephemeral"}));
    let found = edits(open, vec![text(10)], WantedLifetimes { may_add: false, ..wanted(LONG, SHORT) }, 0);
    assert_eq!(found, [MarkerEdit::Retime(SYSTEM, 0, Lifetime::Hour)]);
}

#[test]
fn nothing_is_added_when_the_client_has_used_every_slot() {
    let mut blocks = vec![marked(text(10), json!({"type": "ephemeral"})); 4];
    blocks.push(text(10));
    assert_eq!(edits(text(8000), blocks, wanted(SHORT, SHORT), 0), []);
}

#[test]
fn a_cached_prefix_beyond_the_lookback_gets_a_marker_of_its_own() {
    assert_eq!(
        edits(text(8000), vec![text(10); 21], wanted(None, SHORT), 2),
        [MarkerEdit::Add(Place::Message(0, 0), None), MarkerEdit::Add(Place::Message(0, 20), None)]
    );
    let found = edits(text(8000), vec![text(10); 20], wanted(None, SHORT), 2);
    assert_eq!(found, [MarkerEdit::Add(Place::Message(0, 19), None)]);
}
