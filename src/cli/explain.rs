//! `warmfront explain`.

use std::process::ExitCode;

use anyhow::Context;

use super::report::Reading;
use crate::view;

#[derive(clap::Args)]
pub struct Arguments {
    /// The value of a reply's x-warmfront-request-id header
    request_id: String,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(Arguments { request_id, reading }: &Arguments) -> anyhow::Result<ExitCode> {
    let printed = reading.open()?.explain(request_id.trim(), |found| reading.print(&found, view::explanation_text))?;
    printed.with_context(|| {
        format!(
            "no ledger holds the request {request_id:?}. Its id is in the reply's x-warmfront-request-id header. It may \
             still be open, be past the retention time, or have gone to another replica, whose folder --state can add"
        )
    })?
}
