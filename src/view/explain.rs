//! One request's sections.

use super::words::{self, NONE, UNPRICED, count, counted, dollars, micros, name};
use super::{Block, Cell, Item, Section, Tone, cell, item, items, table};
use crate::ledger::report::Explanation;
use crate::ledger::report::entry::RequestRecord;
use crate::ledger::report::period::timestamp;
use crate::model::tokens::TokenKind;

pub fn sections(explanation: &Explanation) -> Vec<Section> {
    let entry = &explanation.entry;
    let usage = entry.usage();
    let kinds = TokenKind::ALL.into_iter().filter(|kind| usage[*kind] > 0);
    let tokens = kinds.map(|kind| vec![cell(kind.name()), cell(count(usage[kind]))]);
    let calls = entry.calls.iter().map(|call| vec![cell(call.tool), cell(call.decision.code())]);
    let blocks = [
        items([verdict(explanation)]),
        Some(Block::Facts(facts(entry).into_iter().flatten().collect())),
        table("Tokens", &["Tokens of all calls", "Count"], tokens),
        table("Tool calls", &["Tool call", "Decision"], calls),
    ];
    vec![Section::new("", blocks)]
}

fn verdict(Explanation { entry, advice }: &Explanation) -> Item {
    if let Some((miss, advice)) = entry.miss.as_ref().zip(*advice) {
        let place = if miss.place.is_empty() { String::new() } else { format!(" at `{}`", miss.place) };
        let price =
            miss.dollars.map_or(UNPRICED.to_owned(), |amount| format!("{} above the price of a read", dollars(amount)));
        let tone = if advice.avoidable { Tone::Warning } else { Tone::Plain };
        let context = format!("`{}`{place} · {} · {price}", miss.reason.code(), counted(miss.tokens, "token"));
        return item(tone, format!("Miss: {}", advice.cause), advice.fix).case(context);
    }
    match entry.tokens {
        None => item(Tone::Plain, "No usage was reported", "So nothing is known of the cache or the price."),
        Some(_) if !entry.cache_reported => {
            item(Tone::Plain, "No cache counts were reported", "So no miss can be seen.")
        }
        Some(_) => item(Tone::Good, "No miss", "All that the cache could have served was read from it."),
    }
}

fn facts(entry: &RequestRecord) -> [Option<(&'static str, Cell)>; 13] {
    let money =
        |amount: Option<f64>| cell(amount.map_or(if entry.is_unpriced() { UNPRICED } else { NONE }.into(), dollars));
    let (treatment, meaning) = words::treatment(entry.treatment);
    let recovered = if entry.recovered { "reasoning was dropped, as state was lost" } else { "" };
    let tools =
        format!("{} resident, {} deferred, {} loaded", entry.tools_resident, entry.tools_deferred, entry.tools_loaded);
    let prompt = format!(
        "{}, of which {} in prefix {}",
        counted(entry.context_tokens, "token"),
        count(entry.prefix_tokens),
        entry.prefix
    );
    let lifetime = entry.lifetime_seconds.map(|seconds| format!("cached for {}", words::span(seconds)));
    let first_token = entry.first_token_micros.map(|wait| format!("first token after {}, ", micros(wait)));
    let times = format!("{}{} in warmfront", first_token.unwrap_or_default(), micros(entry.overhead_micros));
    let reached = entry.reached_model();
    [
        Some(("Time", cell(timestamp(entry.at).to_string()))),
        Some(("Model", cell(name(entry.model)).detail(format!("{} API on {}", entry.api, entry.upstream)))),
        Some(("Tenant", cell(name(entry.tenant)))),
        reached
            .then(|| ("Conversation", cell(entry.conversation.to_string()).detail(format!("agent {}", entry.agent)))),
        Some(("Outcome", cell(format!("{} ({})", entry.outcome.code(), entry.status)).detail(recovered))),
        Some(("Treatment", cell(treatment).detail(meaning))),
        reached.then(|| ("Billed", money(entry.dollars))),
        reached.then(|| ("Direct, estimated", money(entry.direct_dollars))),
        entry.optimized_dollars.map(|amount| ("Optimized, estimated", money(Some(amount)))),
        reached.then(|| ("Prompt", cell(prompt).detail(lifetime.unwrap_or_default()))),
        reached.then(|| ("Tools", cell(tools).detail(counted(entry.hidden_calls.into(), "hidden model call")))),
        Some(("Duration", cell(micros(entry.duration_micros)).detail(times))),
        (entry.cold_wait_micros > 0).then(|| ("Waited for a cold prefix", cell(micros(entry.cold_wait_micros)))),
    ]
}
