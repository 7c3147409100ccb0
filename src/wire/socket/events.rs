//! What the messages on a Responses socket mean for the requests that share it.

use bytes::Bytes;
use http::StatusCode;

use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{concat, copy, edited, set};
use crate::wire::Api;
use crate::wire::request::Request;

const MAX_LANE_NAME: usize = 256;

/// A queue of requests on a socket, which run one after another. The events of different lanes interleave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lane(Option<String>);

/// A message from the client.
pub enum ClientEvent {
    /// The message is a request for a response.
    Create(Lane),
    /// More of the user's input, for the running response with this id.
    Steer {
        response_id: String,
        input: Bytes,
    },
    Other,
}

/// A message from the server.
pub struct ServerEvent {
    pub lane: Lane,
    pub kind: ServerEventKind,
}

/// What a server's message does to the responses in its lane.
pub enum ServerEventKind {
    Began(ResponseFacts),
    Ended(ResponseFacts),
    Error(ErrorFacts),
    /// News of the input that was to steer the response with this id.
    Steering {
        response_id: String,
        news: SteeringNews,
    },
    /// An error about a buffer of audio, which ends no response.
    BufferError,
    Other,
}

/// What an event says of the response that it begins or ends.
pub struct ResponseFacts {
    pub id: String,
    /// The id of the response that it continues.
    pub previous: Option<String>,
    pub has_usage: bool,
    model: String,
}

/// What an error says of the request that it is about. It never names one.
pub struct ErrorFacts {
    pub status: StatusCode,
    /// Whether it has the form of a request's refusal, and not that of an event in a response's stream.
    pub is_refusal: bool,
    /// Whether it refuses a request's lane, and so may not name that lane.
    pub refuses_lane: bool,
}

/// What becomes of input that was sent to steer a response.
#[derive(Clone, Copy)]
pub enum SteeringNews {
    /// The server will begin a successor to the response by itself.
    Accepted,
    /// The input waits for the client's own next request.
    Pending,
    Failed,
}

impl Lane {
    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the server takes a lane of this name.
    pub fn is_valid(&self) -> bool {
        let Some(name) = &self.0 else { return true };
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        (1..=MAX_LANE_NAME).contains(&name.len()) && name.bytes().all(is_allowed)
    }

    /// The event, with the name of this lane in it.
    pub fn label(&self, event: Bytes) -> Bytes {
        match &self.0 {
            Some(name) if Json::known(&event).get("stream_id").is_none() => {
                edited(&event, vec![set("stream_id", quote(name))])
            }
            _ => event,
        }
    }

    /// The event for an error of our own in this lane.
    pub fn error(&self, status: StatusCode, message: &str) -> Bytes {
        let body = Api::Responses.dialect().error(status, message);
        self.label(edited(&body, vec![set("type", "\"error\""), set("status", status.as_u16().to_string())]))
    }
}

impl ClientEvent {
    pub fn read(message: &[u8]) -> Self {
        let [kind, lane, previous, input] =
            Json::known(message).pick(["type", "stream_id", "previous_response_id", "input"]);
        match (&*kind.word(), previous.string(), input) {
            ("response.create", ..) => Self::Create(Lane(lane.string())),
            ("response.steer", Some(response_id), Some(input)) => Self::Steer { response_id, input: copy(input) },
            _ => Self::Other,
        }
    }
}

impl ServerEvent {
    pub fn read(message: &[u8]) -> Self {
        let [kind, lane, response, error, status, sequence, steer] =
            Json::known(message).pick(["type", "stream_id", "response", "error", "status", "sequence_number", "steer"]);
        let steering = |news| ServerEventKind::Steering {
            response_id: steer.get("previous_response_id").string().unwrap_or_default(),
            news,
        };
        let kind = match (&*kind.word(), response) {
            ("response.created", Some(response)) => ServerEventKind::Began(ResponseFacts::read(response)),
            ("response.completed" | "response.incomplete" | "response.failed", Some(response)) => {
                ServerEventKind::Ended(ResponseFacts::read(response))
            }
            ("error", _) if error.get("details").get("buffer_id").is_some() => ServerEventKind::BufferError,
            ("error", _) => {
                let stated = status.and_then(Json::number).and_then(|code| StatusCode::from_u16(code).ok());
                let stated = stated.filter(|status| status.as_u16() >= 400);
                let code = error.get("code");
                ServerEventKind::Error(ErrorFacts {
                    status: stated.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
                    is_refusal: stated.is_some_and(|status| status.is_client_error()) && sequence.is_none(),
                    refuses_lane: code.is("invalid_stream_id") || code.is("websocket_stream_limit_reached"),
                })
            }
            ("response.steer.accepted", _) => steering(SteeringNews::Accepted),
            ("response.steer.pending", _) => steering(SteeringNews::Pending),
            ("response.steer.failed", _) => steering(SteeringNews::Failed),
            _ => ServerEventKind::Other,
        };
        Self { lane: Lane(lane.string()), kind }
    }
}

impl ResponseFacts {
    fn read(response: Json) -> Self {
        let [id, previous, usage, model] = response.pick(["id", "previous_response_id", "usage", "model"]);
        Self {
            id: id.string().unwrap_or_default(),
            previous: previous.string(),
            has_usage: usage.is_some(),
            model: model.string().unwrap_or_default(),
        }
    }

    /// A request that stands for the one which led to this response, when we have not seen that.
    pub fn stand_in_request(&self) -> Bytes {
        let previous = self.previous.as_deref().map_or("null".to_owned(), quote);
        format!(r#"{{"model":{},"previous_response_id":{previous}}}"#, quote(&self.model)).into()
    }
}

/// Whether a server's message plainly holds a few more tokens of an item, which a later event gives whole. Nearly every
/// message does, so this reads no further than the type.
pub fn is_delta(message: &[u8]) -> bool {
    let Some(first) = Json::known(message).members().next() else { return false };
    first.key.bytes() == b"\"type\"" && first.value.bytes().ends_with(b".delta\"")
}

/// Notes what it means for a request that it came over a socket.
pub fn note_transport(request: &mut Request) {
    request.stream = true;
    // The connection holds a response for the next request to continue, even if the provider does not store it.
    request.options.stores = true;
    // It holds only the latest of each lane, so a hidden call would cost the request its own parent.
    request.options.single_call = true;
    request.options.only_warms |= request.field("generate").is_some_and(|generate| !generate.is_true());
}

/// The request that the server makes for itself after steering: the settings of `parent`, which got the response with
/// this id, and the steering's inputs.
pub fn successor_request(parent: &Request, response_id: &str, inputs: &[Bytes]) -> Bytes {
    let mut items = Vec::new();
    for input in inputs.iter().map(|input| Json::known(input)) {
        if input.is_string() {
            items.extend(parent.api.dialect().lone_message(input));
        }
        items.extend(input.elements().map(copy));
    }
    let input = concat([b"[", &items.join(&b',')[..], b"]"]);
    let body = parent.body.slice_ref(parent.body.trim_ascii());
    edited(&body, vec![set("previous_response_id", quote(response_id)), set("input", input)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_event_whose_own_type_says_so_is_taken_for_a_delta() {
        assert!(is_delta(br#"{"type":"response.output_text.delta","delta":"a"}"#));
        assert!(is_delta(br#"{ "type": "response.function_call_arguments.delta", "delta": "a"}"#));
        for other in [r#"{"type":"response.completed","x":"a.delta"}"#, r#"{"text":"a.delta","type":"error"}"#, "", "["]
        {
            assert!(!is_delta(other.as_bytes()), "{other}");
        }
    }
}
