//! Bedrock, Vertex, Gemini and WebSocket.

mod accounting;
mod bills;
mod defaults;
mod dispatcher;
mod gemini_stream_errors;
mod mock;
mod rare_forms;
mod recordings;
mod restored_turns;
mod routes;
mod signing;
mod simulated_routes;
mod streams;
mod tool_files;
mod websocket;
