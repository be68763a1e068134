//! Pods that use the simulated GPUs, and the controllers that run them.

use nvml_sim::{Context, MIB};
use serde_json::{Value, json};

use crate::hardware::{self, DRIVER_FOLDER, Pool};

pub const MEMORY: u64 = 2048 * MIB;
pub const CONTAINER: &str = "main";

/// Its name is also its `app` label, and its tag in the simulator's truth.
#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub team: &'static str,
    pub pool: Pool,
    pub template: Value,
}

/// The namespace of a team's pods.
pub fn namespace(team: &str) -> String {
    format!("{team}-prod")
}

impl Workload {
    /// Holds one of the pool's IDs, and never touches the GPU.
    pub fn new(name: &'static str, team: &'static str, pool: Pool) -> Self {
        let template = json!({
            "metadata": { "labels": { "app": name, "team": team } },
            "spec": {
                // A network of its own would only take time to set up.
                "hostNetwork": true,
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 20,
                "tolerations": [{ "operator": "Exists" }],
                "containers": [{
                    "name": CONTAINER,
                    "image": "guest.test/workload:test",
                    "command": ["sleep", "inf"],
                    "resources": { "limits": { pool.resource: 1 }, "requests": { "cpu": "50m" } },
                    "volumeMounts": [
                        { "name": "driver", "mountPath": "/driver" },
                        { "name": "proc", "mountPath": "/host-proc" },
                    ],
                }],
                "volumes": [
                    { "name": "driver", "hostPath": { "path": DRIVER_FOLDER } },
                    { "name": "proc", "hostPath": { "path": "/proc" } },
                ],
            },
        });
        Self {
            name,
            team,
            pool,
            template,
        }
    }

    /// Computes until it is stopped.
    pub fn steady(self, duty: f64) -> Self {
        let script = format!("exec {}", self.program(duty));
        self.script(script)
    }

    /// Computes for a while, and exits.
    pub fn brief(self, duty: f64, seconds: u32) -> Self {
        let script = format!("exec {} --seconds {seconds}", self.program(duty));
        self.script(script)
    }

    /// Computes for a while and then only keeps its memory, so that its total can be checked.
    pub fn settling(self, duty: f64) -> Self {
        let script = format!(
            "{} --seconds 15 && exec {}",
            self.program(duty),
            self.program(0.0)
        );
        self.script(script)
    }

    /// Asks for no GPU, and makes its own device node under another name.
    pub fn unrequested(mut self) -> Self {
        let minor = self.minor();
        let container = self.container();
        container["resources"]["limits"] = json!({});
        container["securityContext"] = json!({ "privileged": true });
        let script = container["command"][2].as_str().unwrap_or_default();
        let script = script.replace(&format!("/dev/nvidia{minor}"), "/dev/other");
        self.script(format!("mknod /dev/other c 195 {minor} && {script}"))
    }

    pub fn without_root(mut self) -> Self {
        self.container()["securityContext"] = json!({ "runAsUser": 1000 });
        self
    }

    /// Moves its work into an init container named `setup`, after which it holds no GPU.
    pub fn in_init_container(mut self) -> Self {
        let mut init = self.container().clone();
        init["name"] = json!("setup");
        self.template["spec"]["initContainers"] = json!([init]);
        self.container()["resources"]["limits"] = json!({});
        self.script("exec sleep inf".into())
    }

    /// Changes its name, but not the tag of the work that it has been given.
    pub fn renamed(mut self, name: &'static str) -> Self {
        self.template["metadata"]["labels"]["app"] = json!(name);
        Self { name, ..self }
    }

    pub fn annotated(mut self, key: &str, value: String) -> Self {
        self.template["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// The object that runs it: a Pod, a Job, a Deployment, a StatefulSet or a DaemonSet.
    pub fn object(&self, kind: &str) -> Value {
        let mut template = self.template.clone();
        let mut object = match kind {
            "Pod" => template,
            "Job" => {
                template["spec"]["restartPolicy"] = json!("Never");
                json!({ "spec": { "template": template } })
            }
            _ => {
                let selector = json!({ "matchLabels": { "app": self.name } });
                json!({ "spec": { "selector": selector, "template": template } })
            }
        };
        object["apiVersion"] = json!(match kind {
            "Pod" => "v1",
            "Job" => "batch/v1",
            _ => "apps/v1",
        });
        object["kind"] = json!(kind);
        object["metadata"]["name"] = json!(self.name);
        object["metadata"]["namespace"] = json!(namespace(self.team));
        object
    }

    fn minor(&self) -> u32 {
        hardware::gpus()[self.pool.gpu].minor
    }

    fn program(&self, duty: f64) -> String {
        let mut context = Context::on(self.pool.gpu).tag(self.name).duty(duty);
        context.memory = Some(MEMORY);
        if let Some(device) = hardware::gpus()[self.pool.gpu].mig_devices().first() {
            context = context.mig(device);
        }
        let (context, minor) = (json!(context), self.minor());
        format!(
            "nvml-simctl /driver run '{context}' --open /dev/nvidia{minor} --proc-root /host-proc"
        )
    }

    pub fn script(mut self, script: String) -> Self {
        self.container()["command"] = json!(["sh", "-c", script]);
        self
    }

    fn container(&mut self) -> &mut Value {
        &mut self.template["spec"]["containers"][0]
    }
}
