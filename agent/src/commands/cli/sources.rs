//! The flags that say where to look, shared by every command.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use gpuledger_bill::cli::{Entry, duration_between};

use crate::model::{Exemption, Text, TrackerMode};
use crate::sources::{gpu, host, kubelet, pods, slurm, tracker};
use crate::{engine, node};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Sources")]
pub struct SourceArgs {
    /// How often to read NVML, from 50ms to 10s
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    // The driver promises only 10 s of history.
    #[arg(value_parser = duration_between(Duration::from_millis(50), Duration::from_secs(10)))]
    pub sample_interval: Duration,

    /// How to see processes; a named mode that can't attach is an error
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub tracker: TrackerChoice,

    /// The driver's libnvidia-ml.so.1 [default: searched under --host-root]
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,

    /// Make the /dev/nvidia* nodes that a container lacks when the driver comes late
    #[arg(long)]
    pub make_device_nodes: bool,

    /// The kubelet's pod-resources socket [default: searched under --host-root]
    #[arg(long, value_name = "PATH")]
    pub kubelet_socket: Option<PathBuf>,

    /// Where the searches for the library, the socket, Slurm's jobs and the host's names start
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// The host's procfs
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    pub proc_root: PathBuf,

    /// The host's sysfs
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    pub sys_root: PathBuf,

    /// The folder that holds the kubelet's pods/ and containers/; only names are read
    #[arg(long, value_name = "DIR", default_value = "/var/log")]
    pub log_root: PathBuf,

    /// This node's name in Kubernetes [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub node_name: Option<String>,

    /// Ask the API server for this node's pods' workloads, annotations and claims, and for GPU Operator's pauses
    #[arg(long)]
    pub kube_api: bool,

    /// Pod labels to export; needs --kube-api
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = Entry(label_key))]
    pub pod_labels: Vec<String>,

    /// Namespace labels to export; needs --kube-api
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = Entry(label_key))]
    pub namespace_labels: Vec<String>,

    /// Node labels to put in records, for rates to go by; needs --kube-api
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = Entry(label_key))]
    pub node_labels: Vec<String>,

    /// Keep the driver open while GPU Operator has paused its clients
    #[arg(long)]
    pub ignore_gpu_operator: bool,

    /// Who may use GPUs without asking: namespace=GLOB or unit=GLOB; repeats
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    #[arg(value_parser = Entry(Exemption::from_str))]
    pub exempt: Vec<Exemption>,
}

impl SourceArgs {
    /// For an engine that publishes each `interval`, with nothing that only some commands want.
    pub fn engine(&self, interval: Duration) -> engine::Settings {
        engine::Settings {
            tracker: self.into(),
            gpu: self.gpu(interval),
            kubelet: self.into(),
            pods: self.into(),
            host: host::Settings {
                host_root: self.host_root.clone(),
                proc_root: self.proc_root.clone(),
            },
            slurm: slurm::Settings {
                host_root: self.host_root.clone(),
                proc_root: self.proc_root.clone(),
                sys_root: self.sys_root.clone(),
            },
            node: node::Settings {
                name: self.node(),
                sample_interval: self.sample_interval,
                look_back: Duration::from_secs(1),
                expects_kubelet: kubelet::Settings::from(self).is_expected(),
                kube_api: self.kube_api,
                exports_namespace_labels: !self.namespace_labels.is_empty(),
                exemptions: self.exempt.clone(),
            },
            interval,
            linger: Duration::ZERO,
            record_interval: Duration::from_secs(3600),
            cluster: None,
            awaits_receipts: false,
            interactive: false,
        }
    }

    /// For a reader who is shown the figures each `export_interval`.
    pub fn gpu(&self, export_interval: Duration) -> gpu::Settings {
        gpu::Settings {
            library: self.nvml_lib.clone(),
            host_root: self.host_root.clone(),
            proc_root: self.proc_root.clone(),
            sys_root: self.sys_root.clone(),
            make_device_nodes: self.make_device_nodes,
            sampling: gpu::Sampling {
                export_interval,
                ..gpu::Sampling::every(self.sample_interval)
            },
        }
    }

    /// The value of `k8s.node.name`.
    pub fn node(&self) -> Text {
        match &self.node_name {
            Some(name) => name.as_str().into(),
            None => rustix::system::uname().nodename().to_string_lossy().into(),
        }
    }
}

impl From<&SourceArgs> for tracker::Settings {
    fn from(args: &SourceArgs) -> Self {
        Self {
            proc_root: args.proc_root.clone(),
            mode: match args.tracker {
                TrackerChoice::Auto => None,
                TrackerChoice::Fexit => Some(TrackerMode::Fexit),
                TrackerChoice::Kprobe => Some(TrackerMode::Kprobe),
                TrackerChoice::Tracepoint => Some(TrackerMode::Tracepoint),
                TrackerChoice::Procfs => Some(TrackerMode::Procfs),
            },
            least_rest: args.sample_interval,
        }
    }
}

impl From<&SourceArgs> for kubelet::Settings {
    fn from(args: &SourceArgs) -> Self {
        Self {
            socket: args.kubelet_socket.clone(),
            // The kubelet sets that variable in every pod.
            is_declared: args.kubelet_socket.is_some()
                || args.kube_api
                || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            host_root: args.host_root.clone(),
        }
    }
}

impl From<&SourceArgs> for pods::Settings {
    fn from(args: &SourceArgs) -> Self {
        Self {
            log_root: args.log_root.clone(),
            sys_root: args.sys_root.clone(),
            node: args.node(),
            labels: args.pod_labels.clone(),
            namespace_labels: args.namespace_labels.clone(),
            node_labels: args.node_labels.clone(),
            heeds_operator: !args.ignore_gpu_operator,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TrackerChoice {
    /// The first of the others that attaches
    Auto,
    /// eBPF on the kernel's opening of character devices
    Fexit,
    /// The same through kprobes, for kernels that refuse fexit
    Kprobe,
    /// eBPF on the exit of the open system calls
    Tracepoint,
    /// Scan /proc; misses the owners of jobs shorter than a sample
    Procfs,
}

fn label_key(key: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if key.is_empty() || !key.chars().all(allowed) {
        return Err("a label's key has only letters, digits and the signs - _ . /; part several with commas".to_owned());
    }
    Ok(key.to_owned())
}
