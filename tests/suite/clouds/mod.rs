//! Bedrock, Vertex, Gemini and WebSocket.
