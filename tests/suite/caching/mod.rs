//! How the proxy keeps the provider's prompt cache warm, and how it explains a miss.

mod breakpoints;
mod cold_starts;
mod futile_waits;
mod gateway;
#[cfg(target_os = "linux")]
mod lifetimes_and_keep_warm;
mod miss_habits;
mod miss_reasons;
mod pinned_system;
mod renewals;
mod repairs;
mod stakes;
