//! `warmfront explain`.

use std::process::ExitCode;

use anyhow::bail;

use super::ledgers::LedgerArguments;
use crate::view;

/// The arguments of `warmfront explain`.
#[derive(clap::Args)]
pub struct ExplainArguments {
    /// A reply's x-warmfront-request-id, the provider's request id, the reply's id, a trace id or a traceparent
    id: String,
    #[command(flatten)]
    ledgers: LedgerArguments,
}

pub fn run(ExplainArguments { id, ledgers }: &ExplainArguments) -> anyhow::Result<ExitCode> {
    let found = ledgers.open()?.explain(id.trim(), |matches| ledgers.print(&matches, view::explanation_text))?;
    let Some(printed) = found else {
        bail!(
            "no ledger holds the request {id:?}. Give the reply's x-warmfront-request-id header, the provider's request \
             id, the reply's id or a trace id. The request may still be open, be past the retention time, or have gone \
             to another replica, whose folder --state can add"
        );
    };
    printed?;
    Ok(ExitCode::SUCCESS)
}
