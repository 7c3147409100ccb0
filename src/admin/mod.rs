//! The admin port: metrics, health and the status page.
