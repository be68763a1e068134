//! Wrong use of the command line that the parser can't see.

use std::time::Duration;

use anyhow::anyhow;
use gpuledger_bill::cli::WrongUsage;

use crate::commands::cli::{RecordArgs, RunArgs, SourceArgs};
use crate::sinks::otlp;
use crate::sinks::scrape::Token;

pub fn check_sources(sources: &SourceArgs) -> Result<(), WrongUsage> {
    for (of, labels) in [
        ("pod", &sources.pod_labels),
        ("namespace", &sources.namespace_labels),
        ("node", &sources.node_labels),
    ] {
        if !labels.is_empty() && !sources.kube_api {
            return Err(WrongUsage(anyhow!(
                "--{of}-labels needs --kube-api: only the API server knows a {of}'s labels"
            )));
        }
    }
    Ok(())
}

/// The interval and the push that `run` would have. `ignored` gets a sentence for each variable that is of no use.
pub fn check_run(
    args: &RunArgs,
    ignored: &mut Vec<String>,
) -> Result<(Duration, otlp::Settings), WrongUsage> {
    check_sources(&args.sources)?;
    if args.exports.dcgm_compat.is_some() && args.exports.listen.is_none() {
        return Err(WrongUsage(anyhow!(
            "--dcgm-compat needs --listen: its series are served at /metrics"
        )));
    }
    let RecordArgs {
        token_file,
        archive_account,
        state_dir,
        ..
    } = &args.records;
    if (token_file.is_some() || archive_account.is_some())
        && (state_dir.is_none() || args.exports.listen.is_none())
    {
        return Err(WrongUsage(anyhow!(
            "an archive pulls the ledger from the agent's port: give --state-dir and --listen"
        )));
    }
    token_file
        .as_deref()
        .map(Token::read)
        .transpose()
        .map_err(WrongUsage)?;
    let interval = args.exports.interval(ignored);
    Ok((interval, args.otlp.settings(ignored).map_err(WrongUsage)?))
}
