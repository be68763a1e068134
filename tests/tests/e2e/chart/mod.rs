//! The Helm chart as it renders, and the systemd unit. `cargo xtask cluster` installs the chart.

mod archive;
mod ledger;
mod monitoring;
mod platforms;
mod pod;
mod roles;
mod unit;
mod values;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuledger_tests::{binaries, skip};
use serde_json::Value;

fn deploy(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy")
        .join(file)
}

/// What a command printed, or else its errors.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.success() {
        true => Ok(text(output.stdout)),
        false => Err(text(output.stderr) + &text(output.stdout)),
    }
}

struct Helm(PathBuf);

impl Helm {
    fn find() -> Option<Self> {
        let helm = binaries::tool("helm");
        if helm.is_none() {
            skip("needs helm");
        }
        helm.map(Self)
    }

    fn text(&self, options: &[&str]) -> Result<String, String> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = self
            .0
            .parent()
            .map(PathBuf::from)
            .into_iter()
            .chain(env::split_paths(&path));
        run(Command::new(deploy("render.sh"))
            .args(options)
            .env("PATH", env::join_paths(folders).unwrap()))
    }

    fn objects(&self, options: &[&str]) -> Vec<Value> {
        let text = self.text(options).unwrap();
        text.split("\n---\n")
            .map(|object| serde_saphyr::from_str(object).unwrap())
            .collect()
    }

    fn pod(&self, options: &[&str]) -> Value {
        of_kind(&self.objects(options), "DaemonSet")["spec"]["template"]["spec"].clone()
    }
}

fn is_of_archive(object: &Value) -> bool {
    object["metadata"]["labels"]["app.kubernetes.io/name"] == "gpuledger-archive"
}

/// The first that is not the archive's.
fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind && !is_of_archive(object))
        .expect(kind)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn host_folders(pod: &Value) -> Vec<&str> {
    items(&pod["volumes"])
        .filter_map(|volume| volume["hostPath"]["path"].as_str())
        .collect()
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let found = items(&pod["containers"][0]["env"]).find(|it| it["name"] == name);
    found?["value"].as_str()
}

#[test]
fn the_plain_manifest_is_the_rendered_chart() {
    let Some(helm) = Helm::find() else { return };
    let committed = std::fs::read_to_string(deploy("kubernetes.yaml")).unwrap();
    assert!(
        helm.text(&[]).unwrap() == committed,
        "run deploy/render.sh >deploy/kubernetes.yaml"
    );
    run(Command::new(&helm.0)
        .args(["lint", "--strict"])
        .arg(deploy("chart")))
    .unwrap();
}
