//! The few things in a report that an operator should read first.

use super::words::{self, counted, dollars, percent};
use super::{Item, Tone, item};
use crate::ledger::report::Report;
use crate::ledger::report::totals::{Totals, ratio};
use crate::ledger::row::Treatment;

pub fn findings(report: &Report) -> Vec<Item> {
    money(report).into_iter().chain(faults(report)).flatten().collect()
}

/// Beyond what the estimate's own error could explain.
pub fn costs_more(totals: &Totals) -> bool {
    totals.dollars > totals.direct_dollars * (1.0 + NOTABLE_SHARE)
}

fn money(report: &Report) -> [Option<Item>; 6] {
    let totals = &report.totals;
    let treated = |treatment| report.treatments.get(&treatment);
    let would_save = totals.observed_dollars - totals.observed_optimized_dollars;
    let unpriced = report.models.iter().filter(|line| line.totals.unpriced > 0).take(3);
    let unpriced: Vec<_> = unpriced.map(|line| words::name(&line.model)).collect();
    let left_alone = report.workloads.iter().filter(|workload| workload.totals.left_alone > 0).count().max(1);
    [
        costs_more(totals).then(|| {
            let title = format!("warmfront cost an estimated {} more than going direct", dollars(-totals.saved_dollars()));
            let advice = "First writes are repaid only by later reads. If this lasts, find the workload below and pin its \
                          tools, or run in `observe` mode.";
            item(Tone::Bad, title, advice)
        }),
        ratio(would_save, totals.observed_dollars).map(|share| {
            let observed = dollars(totals.observed_dollars);
            if share > NOTABLE_SHARE {
                let title = format!("`optimize` would save an estimated {} ({})", dollars(would_save), percent(share));
                item(Tone::Good, title, format!("That is of the {observed} that observed traffic cost."))
            } else {
                let advice = format!("It cost {observed}, against an estimated {}.", dollars(totals.observed_optimized_dollars));
                item(Tone::Plain, "`optimize` would gain little or nothing on the observed traffic", advice)
            }
        }),
        treated(Treatment::Holdout).zip(treated(Treatment::Optimized)).and_then(|(held, ours)| holdout(held, ours)),
        treated(Treatment::LeftAlone).map(|left| {
            let title = format!("{} left alone", counted(left_alone as u64, "workload"));
            let requests = counted(left.requests, "request");
            item(Tone::Plain, title, format!("Our changes cost more than they saved, so {requests} went unchanged."))
        }),
        treated(Treatment::KeepWarm).map(|pings| {
            let title = format!("Keep-warm spent {}", words::priced(pings, pings.dollars));
            item(Tone::Plain, title, format!("It sent {}. Savings are net of that.", counted(pings.requests, "request")))
        }),
        (totals.unpriced > 0).then(|| {
            let title = format!("No price is known for {}", counted(totals.unpriced, "request"));
            let advice = "They are in no sum of dollars. Give their prices in a file named by the `models` setting.";
            item(Tone::Warning, title, advice).case(unpriced.join(", "))
        }),
    ]
}

fn holdout(held: &Totals, optimized: &Totals) -> Option<Item> {
    let each = |totals: &Totals, amount: f64| ratio(amount, totals.conversations as f64);
    let (theirs, ours) = (each(held, held.dollars)?, each(optimized, optimized.dollars)?);
    let title = format!(
        "Measured: a conversation cost {} optimized and {} held out",
        words::priced(optimized, ours),
        words::priced(held, theirs)
    );
    let fewest = held.conversations.min(optimized.conversations);
    let advice = format!(
        "It made {:.1} tool calls optimized and {:.1} held out, over {} and {}.{}",
        each(optimized, optimized.tool_calls as f64)?,
        each(held, held.tool_calls as f64)?,
        words::count(optimized.conversations),
        counted(held.conversations, "conversation"),
        if fewest < ENOUGH_CONVERSATIONS { " That is too few to rely on." } else { "" },
    );
    Some(item(if fewest >= ENOUGH_CONVERSATIONS && ours > theirs { Tone::Warning } else { Tone::Plain }, title, advice))
}

fn faults(report: &Report) -> [Option<Item>; 7] {
    let (totals, catalog) = (&report.totals, &report.catalog);
    let any = |number: u64, noun: &str, tone, what: &str, advice: &str| {
        (number > 0).then(|| item(tone, format!("{} {what}", counted(number, noun)), advice))
    };
    let requests = |number: u64, tone, what: &str, advice: &str| {
        any(number, "request", tone, what, advice).filter(|_| number as f64 > totals.requests as f64 * NOTABLE_SHARE)
    };
    let lint_errors = catalog.lint.iter().filter(|rule| rule.example.is_error()).map(|rule| rule.tools as u64).sum();
    [
        requests(
            totals.upstream_errors,
            Tone::Bad,
            "failed upstream",
            "Check the provider's status and warmfront's log.",
        ),
        requests(totals.rate_limited, Tone::Bad, "hit a rate limit", "`warmfront plan` shows which limit is tightest."),
        requests(totals.without_usage, Tone::Warning, "came back with no usage", WITHOUT_USAGE),
        requests(totals.without_cache_counts, Tone::Plain, "came back with no cache counts", WITHOUT_CACHE_COUNTS),
        any(totals.recovered, "request", Tone::Warning, "lost reasoning along with our state", RECOVERED),
        any(catalog.incompatible_count as u64, "tool", Tone::Warning, "changed incompatibly", "See Tool contracts."),
        any(lint_errors, "error", Tone::Warning, "in tool definitions", "See Tool contracts."),
    ]
}

const NOTABLE_SHARE: f64 = 0.02;
const ENOUGH_CONVERSATIONS: u64 = 100;
const WITHOUT_USAGE: &str = "Their tokens and dollars are unknown, and in no sum. On streamed Chat Completions, set \
                             `stream_options.include_usage`.";
const WITHOUT_CACHE_COUNTS: &str = "Their whole prompts count as uncached, whatever the server really did.";
const RECOVERED: &str = "The journal had lost part of their conversations. Check that every replica shares one Redis, \
                         and the journal's retention and size.";
