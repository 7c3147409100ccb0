//! Bedrock, Vertex, Gemini and WebSocket.

mod tool_files;

mod simulated_routes;
mod mock;
mod routes;
