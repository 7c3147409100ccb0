//! Lays out a capture: the list of its requests, and for one of them what each call upstream changed.

use std::time::{Duration, Instant};

use super::diff::{Diff, json_lines};
use super::explain::call_title;
use super::layout::{Cell, Element, Fact, Link, Section};
use super::words::{self, count, counted};
use crate::base::time::Time;
use crate::ledger::report::period::timestamp;
use crate::ledger::upstream_call::CallKind;
use crate::telemetry::capture::{Capture, CapturedMessage, CapturedRequest};

/// The bytes of text that one page shows, and the time that its comparisons may take.
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(3);

/// The link by which the status page says that prompts are being kept.
pub fn notice(capture: &Capture, now: Time) -> Option<Element> {
    if now >= capture.settings.deleted_at() {
        return None;
    }
    let kept = counted(capture.requests.len() as u64, "request");
    let text = format!("A capture of the agent {} has kept {kept}", capture.settings.agent);
    Some(Element::Links(vec![Link { text, path: "capture", id: None }]))
}

/// The link from a request's explanation, if the capture holds that request.
pub fn link_to(capture: &Capture, id: &str) -> Option<Element> {
    let request = capture.find(id)?;
    let text = "What went upstream, as a diff from what the client sent".to_owned();
    Some(Element::Links(vec![Link { text, path: "capture", id: Some(request.id.clone()) }]))
}

/// The capture's settings, and its requests, newest first.
pub fn overview(capture: &Capture, now: Time) -> Section {
    let settings = &capture.settings;
    let time = |time: Time| Cell::new(format!("{} UTC", words::time(timestamp(time))));
    let mut kept = Cell::new(counted(capture.requests.len() as u64, "request"));
    if capture.dropped > 0 {
        kept.detail = format!("{} dropped for `capture.max_requests` or `capture.max_size`", count(capture.dropped));
    }
    let is_deleted = now >= settings.deleted_at();
    let mut section = Section::opening();
    section.add(Element::Facts(vec![
        Fact::new("Tenant", Cell::new(&settings.tenant)),
        Fact::new("Agent", Cell::new(&settings.agent)),
        Fact::new(if now < settings.until { "Captures until" } else { "Ended" }, time(settings.until)),
        Fact::new(if is_deleted { "Deleted" } else { "Will be deleted" }, time(settings.deleted_at())),
        Fact::new("Kept by this replica", kept),
    ]));
    if !capture.requests.is_empty() {
        section.add(Element::Links(capture.requests.iter().rev().map(link_in_list).collect()));
    } else if now < settings.until {
        section.add_note("No request of this agent has come yet. Both names must be as the status page shows them.");
    }
    section
}

fn link_in_list(request: &CapturedRequest) -> Link {
    let time = timestamp(request.at).strftime("%b %-d %H:%M:%S");
    let calls = counted(request.calls.len() as u64, "call");
    let text = format!("{time} · {} · {calls} · {}", request.id, counted(request.size() as u64, "byte"));
    Link { text, path: "capture", id: Some(request.id.clone()) }
}

/// Each call as a diff from the client's request. A hidden call is also compared with the call before it, as its few
/// new lines are hard to find among all that the first call changed.
pub fn request(request: &CapturedRequest) -> Section {
    let link = |text: &str, path, id| Link { text: text.to_owned(), path, id };
    let mut section = Section::opening();
    section.add(Element::Links(vec![
        link("Explain this request", "explain", Some(request.id.clone())),
        link("The whole bodies, as JSON", "capture.json", Some(request.id.clone())),
        link("All captured requests", "capture", None),
    ]));
    section
        .add_note("Credentials are left out, and so are commas. A line marked - was removed, and one marked + added.");

    let room = PAGE_BYTES / (2 * request.calls.len() + 1);
    let deadline = Instant::now() + PAGE_TIME;
    let client = lines(&request.client);
    let mut previous = None;
    for (index, call) in request.calls.iter().enumerate() {
        let sent = lines(&call.message);
        let title = call_title(index, call.kind);
        let status = call.status.map_or("no reply".to_owned(), |status| format!("status {status}"));
        let heading = format!("{title} ({status}), against what the client sent");
        section.add(comparison(heading, &client, &sent, room, deadline));
        if let Some(previous) = previous.filter(|_| call.kind == CallKind::Hidden) {
            let heading = format!("Call {}, against call {index}", index + 1);
            section.add(comparison(heading, &previous, &sent, room, deadline));
        }
        previous = Some(sent);
    }
    if let Ok(client) = &client {
        let content = Box::new(Element::Diff(Diff::whole(client, room)));
        section.add(Element::Folded { heading: Cell::new("What the client sent"), content });
    }
    section
}

/// A message's lines, or a sentence that says why there are none.
type Lines = Result<Vec<String>, String>;

fn lines(message: &CapturedMessage) -> Lines {
    let body = message.body.as_ref().map_err(|why| format!("A body was not kept, because {}.", why.cause()))?;
    let body = json_lines(body).ok_or("A body has too many lines to be compared here. The JSON has all of it.")?;
    Ok(message.head.lines().chain([""]).map(str::to_owned).chain(body).collect())
}

fn comparison(heading: String, old: &Lines, new: &Lines, room: usize, deadline: Instant) -> Element {
    let (summary, content) = match (old, new) {
        (Err(why), _) | (_, Err(why)) => ("not compared".to_owned(), Element::Note(why.clone())),
        (Ok(old), Ok(new)) if old == new => ("unchanged".to_owned(), Element::Note("No line differs.".to_owned())),
        (Ok(old), Ok(new)) => {
            let diff = Diff::between(old, new, room, deadline);
            let added = counted(diff.added as u64, "line");
            (format!("{added} added, {} removed", count(diff.removed as u64)), Element::Diff(diff))
        }
    };
    Element::Opened { heading: Cell::new(heading).with_detail(summary), content: Box::new(content) }
}
