//! The formats in which state is stored. They are types of their own, so that a change to a live type is not a change
//! of format.

pub mod statistics_v1;
