//! Finds the response that each message on a Responses socket belongs to.
//!
//! Most events do not name their response, and no event names its request. But each lane runs its requests in order,
//! so an event belongs to the oldest response in its lane. The exception is a *successor*: after the client has steered
//! a running response, the server begins the next one by itself.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::Handshake;
use super::peer::Outbox;
use super::response::{Requester, SocketResponse};
use crate::conversation::context::Context;
use crate::server::failure::Failure;
use crate::wire::socket::events::{
    self, ClientEvent, ErrorFacts, Lane, ResponseFacts, ServerEvent, ServerEventKind, SteeringNews,
};
use crate::wire::socket::frames::Message;

/// The server answers all steering, so these bounds matter only with one that does not.
const MAX_STEERED_RESPONSES: usize = 32;
const MAX_STEERING_BYTES: usize = 1 << 20;
const NO_LAST_EVENT: &str = "the upstream began a lane's next response before it had ended this one";

/// The responses on one socket that have not ended.
#[derive(Default)]
pub struct Lanes {
    /// Those of all lanes, in the order in which they were sent.
    responses: Vec<SocketResponse>,
    steered: Vec<Steered>,
    /// The last response that an error ended. Its own last event may yet follow.
    broken: Option<Broken>,
}

/// Where messages go.
pub struct Outboxes<'a> {
    pub client: &'a mut Outbox,
    pub upstream: &'a mut Outbox,
}

/// A response that the client has steered, and whose successor has not begun.
struct Steered {
    response_id: String,
    /// The successor has the settings of this response's request.
    context: Arc<Context>,
    inputs: Vec<Bytes>,
    /// How many times it was steered, less the times that failed.
    count: usize,
    is_accepted: bool,
}

struct Broken {
    response_id: String,
    is_rewritten: bool,
}

impl Lanes {
    /// Whether the upstream has a response to finish or to begin.
    pub fn is_busy(&self) -> bool {
        !self.responses.is_empty() || self.steered.iter().any(|steered| steered.is_accepted)
    }

    /// Whether a text message of the upstream's could matter to us. A delta tells nothing that a row needs.
    pub fn must_read(&self, message: &Message) -> bool {
        self.responses.iter().any(SocketResponse::is_rewritten) || !events::is_delta(&message.payload())
    }

    pub async fn on_clients_message(&mut self, handshake: &Arc<Handshake>, message: Message, out: Outboxes<'_>) {
        let text = Bytes::from(message.payload().into_owned());
        match ClientEvent::read(&text) {
            ClientEvent::Create(lane) => {
                match SocketResponse::open(handshake, lane.clone(), text, Requester::Client).await {
                    Ok(mut response) => {
                        match response.take_call().filter(|_| response.is_rewritten()) {
                            Some(body) => out.upstream.send_text(&body),
                            None => out.upstream.pass(message),
                        }
                        self.responses.push(response);
                    }
                    Err(failure) => self.refuse(&lane, &failure, out.client),
                }
            }
            ClientEvent::Steer { response_id, input } => {
                self.steer(response_id, input);
                out.upstream.pass(message);
            }
            ClientEvent::Other => out.upstream.pass(message),
        }
    }

    pub async fn on_upstreams_message(&mut self, handshake: &Arc<Handshake>, message: Message, out: Outboxes<'_>) {
        let text = message.payload();
        let ServerEvent { lane, kind } = ServerEvent::read(&text);
        let owner = match &kind {
            ServerEventKind::Began(facts) => {
                if let Some(unfinished) = self.running(&lane) {
                    self.responses[unfinished].fail(&Failure::upstream(StatusCode::BAD_GATEWAY, NO_LAST_EVENT)).await;
                    self.remove(unfinished, out.client);
                }
                self.begin(handshake, &lane, facts).await
            }
            ServerEventKind::Ended(facts) => match self.broken.take_if(|broken| broken.response_id == facts.id) {
                // The client has had the error, and this event would show it our form of its request.
                Some(broken) if broken.is_rewritten => return,
                // The error was about something else, and the response has been paid for.
                Some(_) if facts.has_usage => self.adopt(handshake, &lane, facts, facts.stand_in_request()).await,
                Some(_) => None,
                None if self.running(&lane).is_some() => self.running(&lane),
                None => self.begin(handshake, &lane, facts).await,
            },
            ServerEventKind::Error(error) => self.owner_of_error(&lane, error),
            ServerEventKind::Steering { response_id, news } => {
                self.note_steering(response_id, *news);
                self.running(&lane)
            }
            ServerEventKind::BufferError => None,
            ServerEventKind::Other => self.running(&lane),
        };
        let Some(index) = owner else { return out.client.pass(message) };

        let has_followers = self.responses[index + 1..].iter().any(|later| later.lane == lane);
        let response = &mut self.responses[index];
        match &kind {
            ServerEventKind::Error(error) if response.id.is_none() => {
                response.take_refusal(error.status, &text, out.client).await;
                while let Some(retry) = response.take_call().filter(|_| response.is_rewritten()) {
                    if !has_followers {
                        return out.upstream.send_text(&retry);
                    }
                    // Another try would be answered after the lane's later requests, so the refusal stands.
                    response.take_refusal(error.status, &text, out.client).await;
                }
            }
            _ => response.take_event(&text, out.client).await,
        }
        if !response.is_rewritten() {
            out.client.pass(message);
        }
        if let (ServerEventKind::Error(_), Some(response_id)) = (&kind, response.id.clone()) {
            self.steered.retain(|steered| steered.response_id != response_id);
            self.broken = Some(Broken { response_id, is_rewritten: response.is_rewritten() });
        }
        if matches!(kind, ServerEventKind::Ended(_) | ServerEventKind::Error(_)) {
            self.remove(index, out.client);
        }
    }

    /// Ends every response, because the upstream will send no more.
    pub async fn fail(&mut self, failure: &Failure) {
        self.steered.clear();
        for mut response in std::mem::take(&mut self.responses) {
            response.fail(failure).await;
        }
    }

    fn running(&self, lane: &Lane) -> Option<usize> {
        self.responses.iter().position(|response| response.id.is_some() && response.lane == *lane)
    }

    fn waiting(&self, lane: &Lane) -> Option<usize> {
        self.responses.iter().position(|response| response.id.is_none() && response.lane == *lane)
    }

    fn owner_of_error(&self, lane: &Lane, error: &ErrorFacts) -> Option<usize> {
        if error.refuses_lane && lane.is_default() {
            let is_in_named_lane = |response: &SocketResponse| response.id.is_none() && !response.lane.is_default();
            let invalid = self.responses.iter().position(|response| !response.lane.is_valid());
            return invalid.or(self.responses.iter().rposition(is_in_named_lane));
        }
        // A server may refuse a request while the one before it still runs.
        if error.is_refusal {
            self.waiting(lane).or(self.running(lane))
        } else {
            self.running(lane).or(self.waiting(lane))
        }
    }

    /// Finds the request that a new response answers, or else makes one for it.
    async fn begin(&mut self, handshake: &Arc<Handshake>, lane: &Lane, facts: &ResponseFacts) -> Option<usize> {
        let steered = self.steered.iter().position(|steered| Some(&steered.response_id) == facts.previous.as_ref());
        let steered = steered.map(|index| self.steered.remove(index));
        if let Some(index) = self.waiting(lane) {
            let response = &mut self.responses[index];
            if steered.is_none() || response.context().request.continues() == facts.previous {
                response.begin(&facts.id);
                return Some(index);
            }
        }
        let request = match steered {
            Some(parent) => events::successor_request(&parent.context.request, &parent.response_id, &parent.inputs),
            None => facts.stand_in_request(),
        };
        self.adopt(handshake, lane, facts, request).await
    }

    /// Follows a response that the client did not ask for, as the answer to `request`.
    async fn adopt(
        &mut self,
        handshake: &Arc<Handshake>,
        lane: &Lane,
        facts: &ResponseFacts,
        request: Bytes,
    ) -> Option<usize> {
        let mut response = SocketResponse::open(handshake, lane.clone(), request, Requester::Server).await.ok()?;
        response.take_call();
        response.begin(&facts.id);
        self.responses.insert(0, response);
        Some(0)
    }

    /// Answers a request with an error of our own, in its turn. Any sooner, it would seem to end an earlier response.
    fn refuse(&mut self, lane: &Lane, failure: &Failure, client: &mut Outbox) {
        let error = lane.error(failure.status, &failure.to_string());
        match self.responses.iter_mut().rfind(|response| response.lane == *lane) {
            Some(earlier) if earlier.has_room_for_error() => earlier.errors_behind.push(error),
            _ => client.send_text(&error),
        }
    }

    fn remove(&mut self, index: usize, client: &mut Outbox) {
        for error in self.responses.remove(index).errors_behind {
            client.send_text(&error);
        }
    }

    fn steer(&mut self, response_id: String, input: Bytes) {
        if let Some(steered) = self.steered.iter_mut().find(|steered| steered.response_id == response_id) {
            steered.count += 1;
            if steered.inputs.iter().map(Bytes::len).sum::<usize>() < MAX_STEERING_BYTES {
                steered.inputs.push(input);
            }
        } else if let Some(response) = self.responses.iter().find(|response| response.id.as_ref() == Some(&response_id))
        {
            if self.steered.len() == MAX_STEERED_RESPONSES {
                self.steered.remove(0);
            }
            let context = response.context().clone();
            self.steered.push(Steered { response_id, context, inputs: vec![input], count: 1, is_accepted: false });
        }
    }

    fn note_steering(&mut self, response_id: &str, news: SteeringNews) {
        let Some(steered) = self.steered.iter_mut().find(|steered| steered.response_id == response_id) else { return };
        match news {
            SteeringNews::Accepted => steered.is_accepted = true,
            SteeringNews::Pending => steered.count = 0,
            SteeringNews::Failed => steered.count -= 1,
        }
        self.steered.retain(|steered| steered.count > 0);
    }
}
