//! Bedrock, Vertex, Gemini and WebSocket.

mod tool_files;

mod accounting;
mod gemini_stream_errors;
mod mock;
mod restored_turns;
mod routes;
mod signing;
mod simulated_routes;
mod websocket;
