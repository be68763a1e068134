//! What the checks work with.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http::Method;
use nvml_sim::Sim;
use serde_json::{Value, json};

use crate::books::{BUSY, Received};
use crate::hardware::{self, TICK};
use crate::kubernetes::{Daemons, Kubernetes};
use crate::process::{eventually, sh, within};
use crate::workload::{self, Workload};

pub const AGENT: &str = "app.kubernetes.io/name=gpuledger";
/// How long the running agent may take to notice something.
pub const AGENT_LIMIT: Duration = Duration::from_secs(90);

pub struct Cluster {
    pub kube: Kubernetes,
    pub daemons: Daemons,
    pub sim: Sim,
    pub books: Received,
    /// How many agents have been installed.
    releases: u32,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let (sim, books) = (hardware::simulate()?, Received::listen()?);
        let (kube, daemons) = Kubernetes::start()?;
        for team in ["vision", "speech"] {
            let metadata = json!({ "name": workload::namespace(team) });
            kube.create(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))?;
        }
        // The kubelet would refuse a pod whose resource it has not yet been told of.
        eventually(|| {
            let nodes = kube.get("/api/v1/nodes")?;
            let offered = &nodes["items"][0]["status"]["allocatable"];
            let is_offered =
                |resource| offered[resource].as_str().is_some_and(|count| count != "0");
            let plugins = hardware::plugins();
            ensure!(
                plugins.iter().all(|it| is_offered(it.resource)),
                "the node offers {offered}"
            );
            Ok(())
        })?;
        Ok(Self {
            kube,
            daemons,
            sim,
            books,
            releases: 0,
        })
    }

    /// Creates the workloads, each under its kind of controller, and waits until all have started.
    pub fn launch(&self, workloads: &[(&str, Workload)]) -> Result<()> {
        for (kind, workload) in workloads {
            self.kube.create(&workload.object(kind))?;
        }
        for (_, workload) in workloads {
            let label = format!("app={}", workload.name);
            eventually(|| {
                self.kube
                    .pod(&label, "Succeeded")
                    .or_else(|_| self.kube.pod(&label, "Running"))
            })?;
        }
        Ok(())
    }

    /// The name and the UID of a workload's only pod.
    pub fn identity(&self, workload: &str) -> Result<(String, String)> {
        let pods = self.kube.pods(&format!("app={workload}"))?;
        ensure!(pods.len() == 1, "{workload} has {} pods", pods.len());
        Ok((
            text(&pods[0]["metadata"]["name"])?,
            text(&pods[0]["metadata"]["uid"])?,
        ))
    }

    /// Installs the chart with `node/values.yaml` and these options, and waits until it is ready.
    pub fn install(&mut self, options: &str) -> Result<()> {
        let readers =
            r#"[{"kind":"ServiceAccount","name":"accountant","namespace":"speech-prod"}]"#;
        let options = format!("--set-json 'rbac.billReaders={readers}' {options}");
        self.books.forget();
        self.releases += 1;
        sh(&format!(
            "helm install gpuledger /deploy/chart --namespace gpuledger --create-namespace \
             --disable-openapi-validation --values /node/values.yaml {options}"
        ))?;
        self.await_agent_after(&Value::Null)
    }

    /// Runs a command that rolls the DaemonSet, and waits until the new agent is ready.
    pub fn replace_agent(&mut self, command: &str) -> Result<()> {
        let old = self.kube.pod(AGENT, "Running")?;
        self.save_evidence();
        self.releases += 1;
        sh(command)?;
        self.await_agent_after(&old["metadata"]["uid"])?;
        self.books.forget();
        Ok(())
    }

    fn await_agent_after(&self, old_uid: &Value) -> Result<()> {
        eventually(|| {
            let pod = self.kube.pod(AGENT, "Running")?;
            ensure!(pod["metadata"]["uid"] != *old_uid, "the old agent runs");
            let status = &pod["status"]["containerStatuses"][0];
            ensure!(status["ready"] == true, "the agent is not ready: {status}");
            Ok(())
        })
    }

    pub fn uninstall(&mut self) -> Result<()> {
        let restarts = self
            .kube
            .pod(AGENT, "Running")
            .map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].clone());
        self.save_evidence();
        sh("helm uninstall gpuledger --namespace gpuledger")?;
        eventually(|| {
            ensure!(
                self.kube.pods(AGENT)?.is_empty(),
                "the agent's pod is still there"
            );
            Ok(())
        })?;
        ensure!(restarts? == 0, "the agent had restarted");
        Ok(())
    }

    /// Runs `gpuledger` in the agent's pod.
    pub fn exec(&self, arguments: &str) -> Result<String> {
        sh(&format!(
            "kubectl --namespace gpuledger exec daemonset/gpuledger -- gpuledger {arguments}"
        ))
    }

    /// The rows of `gpuledger ps`.
    pub fn processes(&self) -> Result<Vec<Value>> {
        let mut listing: Value = serde_json::from_str(&self.exec("ps -o json --wait 30s")?)?;
        Ok(serde_json::from_value(listing["processes"].take())?)
    }

    /// Waits until the books pass a test.
    pub fn until<T>(&mut self, test: impl Fn(&Received) -> Result<T>) -> Result<T> {
        within(AGENT_LIMIT, || test(self.books.read()))
    }

    /// Lets so many exports arrive.
    pub fn pass_exports(&mut self, count: usize) -> Result<()> {
        let goal = count + self.until(|books| Ok(books.exports()?.len()))?;
        self.until(|books| {
            ensure!(books.exports()?.len() >= goal, "the exports have stopped");
            Ok(())
        })
    }

    /// Waits until a workload has worked and stopped. Then the accounts with these labels must have
    /// been billed its true busy time, within 2% and one tick.
    pub fn expect_true_busy_time(&mut self, workload: &str, labels: &[(&str, &str)]) -> Result<()> {
        let mut seen = (0.0, Instant::now());
        let truth = within(AGENT_LIMIT, || {
            let truth = self.sim.truth().busy(workload);
            if truth != seen.0 {
                seen = (truth, Instant::now());
            }
            ensure!(
                truth > 0.0 && seen.1.elapsed() > TICK * 15,
                "{workload} has not settled"
            );
            Ok(truth)
        })?;
        self.pass_exports(2)?;
        let billed: f64 = self
            .books
            .select(BUSY, labels)
            .iter()
            .map(|it| it.last())
            .sum();
        let report = format!("{workload} was billed {billed:.2} s for {truth:.2} s");
        ensure!(
            (billed - truth).abs() <= 0.02 * truth + TICK.as_secs_f64(),
            report
        );
        println!("       {report}");
        Ok(())
    }

    /// Writes the series and the agent's log to `/out`, as far as they can be had.
    pub fn save_evidence(&mut self) {
        let log = self.kube.pods(AGENT).and_then(|pods| {
            let name = text(&pods.first().context("there is no agent")?["metadata"]["name"])?;
            let path = format!("/api/v1/namespaces/gpuledger/pods/{name}/log");
            self.kube.call(Method::GET, &path, Vec::new())
        });
        let pods = self
            .kube
            .get("/api/v1/pods")
            .map(|pods| format!("{pods:#}"));
        for (name, contents) in [
            ("agent", log),
            ("pods", pods),
            ("series", Ok(self.books.read().describe())),
        ] {
            if let Ok(contents) = contents {
                fs::write(format!("/out/{name}-{}.log", self.releases), contents).ok();
            }
        }
    }
}

pub fn text(value: &Value) -> Result<String> {
    Ok(value
        .as_str()
        .with_context(|| format!("{value} is not text"))?
        .into())
}
