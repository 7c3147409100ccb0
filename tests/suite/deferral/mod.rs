//! Which tools the model sees, in what order, and how it gets the deferred ones.

mod canonical_order;
mod exempt_requests;
mod hidden_turns;
mod known_features;
mod standing_orders;
mod tool_changes;
mod tool_loading;
