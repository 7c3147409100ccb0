//! Bedrock, Vertex, Gemini and WebSocket.

mod tool_files;

mod gemini_stream_errors;
mod mock;
mod routes;
mod simulated_routes;
mod websocket;
