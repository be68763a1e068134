//! Wrong use of the command line that the parser can't see.

use crate::commands::cli::SourceArgs;

/// A flag or variable that is wrong. It exits with 2, as the parser's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct WrongUsage(pub anyhow::Error);

pub fn check_sources(sources: &SourceArgs) -> Result<(), WrongUsage> {
    for (of, labels) in [
        ("pod", &sources.pod_labels),
        ("namespace", &sources.namespace_labels),
    ] {
        if !labels.is_empty() && !sources.kube_api {
            return Err(WrongUsage(anyhow::anyhow!(
                "--{of}-labels needs --kube-api: only the API server knows a {of}'s labels"
            )));
        }
    }
    Ok(())
}
