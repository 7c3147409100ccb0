//! What a tenant may call, what stays secret, and where requests may go.

mod argument_gate;
mod credentials;
mod denied_calls;
mod leaks;
mod planted_secrets;
mod routing;
mod tenant_isolation;
mod tls;
mod tool_policy;
