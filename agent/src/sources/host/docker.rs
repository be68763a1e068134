//! Docker keeps a file for each container. Only its names are taken: the rest, with the environment, is skipped.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::root::Root;
use crate::model::{ContainerId, ContainerNames, name};

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    data_root: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    name: String,
    config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    image: Option<String>,
    labels: Option<Labels>,
}

/// Podman's Compose sets the same label.
#[derive(Deserialize)]
pub struct Labels {
    #[serde(rename = "com.docker.compose.project")]
    pub project: Option<String>,
}

/// `home` is that of a rootless daemon's user.
pub fn names(root: &Root, home: Option<&Path>, id: &ContainerId) -> Option<ContainerNames> {
    // Each daemon's settings, and the folder that it has by default.
    let daemons: Vec<[PathBuf; 2]> = match home {
        Some(home) => vec![[".config/docker", ".local/share/docker"].map(|it| home.join(it))],
        None => vec![
            ["etc/docker", "var/lib/docker"].map(Into::into),
            [
                "var/snap/docker/current/config",
                "var/snap/docker/common/var-lib-docker",
            ]
            .map(Into::into),
        ],
    };
    let container: Container = daemons.into_iter().find_map(|[settings, usual]| {
        let daemon: Option<Daemon> = root.json(settings.join("daemon.json"));
        let folder = daemon.map_or(usual, |daemon| daemon.data_root);
        root.json(folder.join(format!("containers/{id}/config.v2.json")))
    })?;
    let Config { image, labels } = container.config.unwrap_or_default();
    Some(ContainerNames {
        name: Some(name::cut(container.name.trim_start_matches('/'))),
        image: image.as_deref().map(name::cut),
        project: labels.and_then(|it| it.project).as_deref().map(name::cut),
    })
}
