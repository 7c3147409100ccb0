//! A tool's identity, canonical order, search, and contract checks.
