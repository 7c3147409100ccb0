//! The Responses API over WebSocket: the protocol's [`frames`], and the [`events`] that its messages hold.
//!
//! A response has the same events here as in a stream of server-sent events, so the dialect reads them as it is. This
//! module knows only what a socket adds: which request an event belongs to, steering, and the form of an error.

pub mod events;
pub mod frames;
