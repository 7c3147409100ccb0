//! `warmfront explain`.

use std::process::ExitCode;

use anyhow::bail;

use super::ledgers::LedgerArguments;
use crate::view;

/// The arguments of `warmfront explain`.
#[derive(clap::Args)]
pub struct ExplainArguments {
    /// The value of a reply's x-warmfront-request-id header
    request_id: String,
    #[command(flatten)]
    ledgers: LedgerArguments,
}

pub fn run(ExplainArguments { request_id, ledgers }: &ExplainArguments) -> anyhow::Result<ExitCode> {
    let found = ledgers
        .open()?
        .explain(request_id.trim(), |explanation| ledgers.print(&explanation, view::explanation_text))?;
    if found.is_empty() {
        bail!(
            "no ledger holds the request {request_id:?}. Its id is in the reply's x-warmfront-request-id header. It may \
             still be open, be past the retention time, or have gone to another replica, whose folder --state can add"
        );
    }
    found.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(ExitCode::SUCCESS)
}
