//! The plugin's archives with krew's manifest, the chart, the plain manifest and the image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::{NOTICES, VERSION, copy, pack, tool};
use crate::cluster::image::config_of;
use crate::guest::Architecture;
use crate::image::Buildah;
use crate::shell::{self, output};

/// The chart's image until a repository publishes one.
const NO_IMAGE: &str = "registry.example.com/gpuledger";

pub fn write_plugins(
    plugins: &[(&str, Architecture, PathBuf)],
    repository: Option<&str>,
    scratch: &Path,
    dist: &Path,
) -> Result<()> {
    let home = repository.map_or("https://example.com/gpuledger".into(), |it| {
        format!("https://github.com/{it}")
    });
    let mut platforms = Vec::new();
    for (system, architecture, plugin) in plugins {
        let name = format!(
            "kubectl-gpuledger-{VERSION}-{system}-{}.tar.gz",
            architecture.name()
        );
        let (folder, program) = (scratch.join(&name), plugin.file_name().context("no name")?);
        copy(
            [
                plugin,
                &dist.join(NOTICES),
                Path::new("LICENSE-APACHE"),
                Path::new("LICENSE-MIT"),
            ],
            &folder,
        )?;
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755))?;
        pack(&folder, &dist.join(&name))?;
        platforms.push(json!({
            "selector": {"matchLabels": {"os": system, "arch": architecture.name()}},
            "uri": format!("{home}/releases/download/v{VERSION}/{name}"),
            "sha256": output(tool("sha256sum")?.arg(dist.join(name)))?.split(' ').next(),
            "bin": program.to_str(),
        }));
    }
    let spec = json!({
        "version": format!("v{VERSION}"),
        "homepage": home,
        "shortDescription": "Bill who used which NVIDIA GPU",
        "description": "Reads the records of a cluster's gpuledger agents, and makes bills and statements of them.",
        "platforms": platforms,
    });
    // JSON is YAML too.
    let manifest = json!({"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin", "metadata": {"name": "gpuledger"}, "spec": spec});
    Ok(fs::write(
        dist.join("krew.yaml"),
        format!("{manifest:#}\n"),
    )?)
}

pub fn write_chart(repository: Option<&str>, scratch: &Path, dist: &Path) -> Result<()> {
    copy(["deploy/chart"], scratch)?;
    let chart = scratch.join("chart");
    if let Some(repository) = repository {
        let values = fs::read_to_string(chart.join("values.yaml"))?;
        fs::write(
            chart.join("values.yaml"),
            values.replace(NO_IMAGE, &format!("ghcr.io/{}", repository.to_lowercase())),
        )?;
    }
    output(
        tool("helm")?
            .args([
                "package",
                "--version",
                VERSION,
                "--app-version",
                VERSION,
                "--destination",
            ])
            .args([dist, &chart]),
    )?;
    let mut render = std::process::Command::new(shell::workspace().join("deploy/render.sh"));
    render
        .env("CHART", dist.join(format!("gpuledger-{VERSION}.tgz")))
        .env("PATH", shell::path()?);
    Ok(fs::write(
        dist.join("kubernetes.yaml"),
        output(&mut render)?,
    )?)
}

/// One OCI archive, with an index of the architectures. Each has what `deploy/Dockerfile` would put in it.
pub fn write_image(
    agents: &[(Architecture, PathBuf)],
    repository: Option<&str>,
    scratch: &Path,
    dist: &Path,
) -> Result<()> {
    let (buildah, config) = (
        Buildah::new(scratch)?,
        config_of(&shell::workspace().join("deploy/Dockerfile"))?,
    );
    let mut settings = vec![
        format!("--entrypoint={}", config["Entrypoint"]),
        format!("--cmd={}", config["Cmd"]),
        format!("--label=org.opencontainers.image.version={VERSION}"),
        "--label=org.opencontainers.image.licenses=MIT OR Apache-2.0".into(),
    ];
    settings.extend(
        config["Env"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| Some(format!("--env={}", it.as_str()?))),
    );
    settings.extend(
        repository
            .map(|it| format!("--label=org.opencontainers.image.source=https://github.com/{it}")),
    );
    for (architecture, agent) in agents {
        let [root, debs] = ["root", "debs"].map(|it| scratch.join(it).join(architecture.name()));
        for package in ["libc6", "libgcc-s1"] {
            architecture.download(package, &debs)?;
        }
        output(
            tool("bash")?
                .arg("deploy/rootfs.sh")
                .args([agent, &root, &debs]),
        )?;
        copy([dist.join(NOTICES)], &root.join("usr/share/doc/gpuledger"))?;
        let container = buildah.output(&["from", "scratch"])?;
        buildah.output(&["add", &container, &root.to_string_lossy(), "/"])?;
        let settings = Vec::from_iter(settings.iter().map(String::as_str));
        buildah.output(
            &[
                &["config", "--arch", architecture.name()],
                &settings[..],
                &[&container],
            ]
            .concat(),
        )?;
        buildah.output(&["commit", "--rm", "--manifest", "gpuledger", &container])?;
    }
    let archive = format!("oci-archive:{}", dist.join("image.tar").display());
    buildah
        .output(&["manifest", "push", "--all", "gpuledger", &archive])
        .map(drop)
}
