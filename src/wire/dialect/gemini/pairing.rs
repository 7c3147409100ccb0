//! Pairs results with their calls. The API wants one result for each call, under the call's name, all in one message.
//!
//! Every call that goes through our dispatcher has the same name, so where there are no ids only the order tells which result
//! is whose. The results of such a turn are therefore put in the order of its calls.

use bytes::Bytes;

use super::part::call_in;
use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, Rope, apply, array, copy, edit, set};
use crate::wire::dialect::{AnsweredTurn, turns};
use crate::wire::outline::{BlockKind, Message};
use crate::wire::spelling;

/// The message with our results for a turn, and with those of the client's message `theirs` between them.
pub fn merge(ours: Vec<Bytes>, theirs: Option<&Message>, turn: AnsweredTurn) -> Bytes {
    let mut their_results = theirs.into_iter().flat_map(results_in).map(copy);
    let mut ours = ours.into_iter();
    let mut merged = Vec::new();
    for (position, call) in calls_in(turn.message).enumerate() {
        if turn.our_calls.is_empty() || turn.our_calls.contains(&position) {
            merged.extend(ours.next().map(|result| addressed_to(call, &result)));
        } else {
            merged.extend(their_results.next());
        }
    }
    merged.extend(their_results);
    match theirs {
        Some(theirs) => with_results(theirs, merged),
        None => turns::message("user", "parts", merged),
    }
}

/// The client's results for the calls in `turn`, in the order of those calls, each under the name that `rename` gives its tool.
pub fn redirect<'a>(turn: &[Message], results: &Message, rename: &dyn Fn(&str) -> Option<&'a str>) -> Bytes {
    let mut unpaired: Vec<Option<Json>> = results_in(results).map(Some).collect();
    let mut paired = Vec::new();
    // The results nearly always come in order, so the search for each begins after those that are taken.
    let mut first_unpaired = 0;
    for call in calls_in(turn) {
        let Some(result) = take_result(&mut unpaired[first_unpaired..], call) else { continue };
        first_unpaired += unpaired[first_unpaired..].iter().take_while(|result| result.is_none()).count();
        let mut patches = Vec::new();
        if let Some(name) = response_in(result).get("name")
            && let Some(new_name) = rename(&call.get("name").word())
        {
            patches.push(Patch::replace(name, quote(new_name)));
        }
        let mut renamed = Rope::default();
        renamed.patched(&results.raw, result.bytes(), patches);
        paired.push(renamed.into_bytes());
    }
    paired.extend(unpaired.into_iter().flatten().map(copy));
    with_results(results, paired)
}

/// Takes the result with the call's id, or else the first with its name.
fn take_result<'a>(results: &mut [Option<Json<'a>>], call: Json) -> Option<Json<'a>> {
    let position_by = |key: &str| {
        let wanted = call.get(key).string()?;
        results.iter().take(MAX_RESULTS_SEARCHED).position(|result| result.and_then(response_in).get(key).is(&wanted))
    };
    let position = position_by("id").or_else(|| position_by("name"))?;
    results[position].take()
}

/// No model makes as many calls in one turn. The limit keeps a made-up history from taking long.
const MAX_RESULTS_SEARCHED: usize = 256;

/// One of our results, with the name and any id of the call that it answers.
fn addressed_to(call: Json, result: &Bytes) -> Bytes {
    let address = ["id", "name"].into_iter().filter_map(|key| Some(set(key, copy(call.get(key)?)))).collect();
    let patches = response_in(Json::known(result)).map(|response| edit(response, address));
    apply(result, patches.unwrap_or_default()).into_bytes()
}

/// The message with these results in place of its own. Its other parts follow them.
fn with_results(message: &Message, mut parts: Vec<Bytes>) -> Bytes {
    let others = message.parts().iter().filter(|part| part.kind != BlockKind::Result);
    parts.extend(others.map(|part| message.raw.slice(part.span.clone())));
    apply(&message.raw, edit(message.json(), vec![set("parts", array(parts))])).into_bytes()
}

fn calls_in<'a>(messages: impl IntoIterator<Item = &'a Message>) -> impl Iterator<Item = Json<'a>> {
    messages.into_iter().flat_map(|message| parts_of_kind(message, BlockKind::Call)).filter_map(call_in)
}

fn results_in(message: &Message) -> impl Iterator<Item = Json<'_>> {
    parts_of_kind(message, BlockKind::Result)
}

fn parts_of_kind(message: &Message, kind: BlockKind) -> impl Iterator<Item = Json<'_>> {
    message.parts().iter().filter(move |part| part.kind == kind).map(|part| message.span(&part.span))
}

fn response_in(part: Json<'_>) -> Option<Json<'_>> {
    spelling::get(part, "functionResponse")
}
