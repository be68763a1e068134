//! `gpuledger archive`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use gpuledger_bill::cli::WrongUsage;
use gpuledger_bill::ledger::Error;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval};
use tracing::{info, warn};

use super::cli::ArchiveArgs;
use crate::archive::{Puller, Roll, Settings, Shelf};
use crate::sinks::scrape::Token;
use crate::sinks::scrape::connections::accept;
use crate::store::Disk;
use crate::system::heap;
use crate::system::stop::Stop;

pub async fn archive(args: ArchiveArgs) -> Result<ExitCode> {
    heap::share_among_threads();
    let mut stop = Stop::listen()?;
    let addresses = BTreeSet::from_iter(args.agents.into_iter().flat_map(|it| it.0));
    if addresses.is_empty() != args.kube_api {
        return Err(WrongUsage(anyhow!("give either --agents or --kube-api")).into());
    }
    let folder = args.state_dir.ok_or(WrongUsage(anyhow!(
        "give --state-dir, the folder for archive.db"
    )))?;
    let token = args
        .token_file
        .as_deref()
        .map(Token::read)
        .transpose()
        .map_err(WrongUsage)?;
    if token.is_none() && !args.kube_api {
        warn!("without --token-file, whoever takes an agent's port can forge its records");
    }
    if let Some(risk) = Disk::of(&folder).risk() {
        warn!("the archive in {} {risk}", folder.display());
    }
    let shelf = Shelf::open(&folder).map_err(|error| match error {
        Error::Locked => anyhow!("another archive or an agent has that folder"),
        error => error.into(),
    });
    let shelf = shelf.with_context(|| format!("can't keep the archive in {}", folder.display()))?;
    info!(
        "gpuledger {} keeps its archive in {}",
        env!("CARGO_PKG_VERSION"),
        shelf.file().display()
    );
    let mut roll = match args.kube_api {
        true => Roll::of_cluster(args.daemon_set).await?,
        false => Roll::Fixed(addresses.into_iter().collect()),
    };
    let account_token = Some(args.account_token_file).filter(|it| args.kube_api && it.exists());
    let puller = Puller::new(
        shelf,
        Settings {
            token,
            account_token,
            only_own: args.kube_api,
            access: args.records_access,
        },
    );
    if let Some(address) = args.listen {
        let listener = address
            .bind()
            .await
            .with_context(|| format!("can't listen on {address}, so choose another --listen"))?;
        info!("serving http://{}/records", listener.local_addr()?);
        let puller = puller.clone();
        spawn_local(accept(listener, async move |request, connection| {
            puller.answer(request, connection).await
        }));
    }
    let mut rounds = interval(args.pull_interval);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let pull = async {
        loop {
            rounds.tick().await;
            puller.round(&mut roll).await;
        }
    };
    tokio::select! {
        () = stop.requested() => {}
        () = pull => {}
    }
    puller.close().await;
    Ok(ExitCode::SUCCESS)
}
