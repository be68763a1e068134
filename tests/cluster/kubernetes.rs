//! A cluster of one node, from the real programs.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Method, Request};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::hardware;
use crate::process::{Daemon, KUBECONFIG, eventually, sh};

pub const NODE: &str = "gpu-node";
pub const NODE_IP: &str = "192.0.2.1";
const SERVICE_IP: &str = "198.51.100.1";

pub struct Daemons {
    pub api_server: Daemon,
    pub kubelet: Daemon,
}

/// The administrator's client.
pub struct Kubernetes {
    client: kube::Client,
    runtime: Runtime,
}

impl Kubernetes {
    pub fn start() -> Result<(Self, Daemons)> {
        write_credentials()?;
        let runtime = Runtime::new()?;
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(KUBECONFIG)?;
            let config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            anyhow::Ok(kube::Client::try_from(config)?)
        })?;
        let cluster = Self { client, runtime };

        Daemon::start("containerd --config /node/containerd.toml")?;
        Daemon::start(
            "etcd --data-dir /run/etcd --heartbeat-interval 500 --election-timeout 5000",
        )?;
        let mut api_server = Daemon::start(&format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 \
             --advertise-address {NODE_IP} --service-cluster-ip-range {SERVICE_IP}/24 \
             --tls-cert-file /pki/server.crt --tls-private-key-file /pki/server.key \
             --service-account-issuer https://{SERVICE_IP} --service-account-key-file /pki/tokens.pub \
             --service-account-signing-key-file /pki/tokens.key --token-auth-file /pki/users.csv \
             --authorization-mode RBAC --allow-privileged --enable-priority-and-fairness=false \
             --admission-control-config-file /node/admission.yaml \
             --kubelet-preferred-address-types InternalIP --watch-cache=false --runtime-config \
             autoscaling/v1=false,autoscaling/v2=false,certificates.k8s.io/v1=false"
        ))?;
        for image in ["workload", "agent"] {
            eventually(|| sh(&format!("ctr -n k8s.io images import /images/{image}.tar")))?;
        }
        cluster.await_api_server(&mut api_server)?;

        let common = format!("--kubeconfig {KUBECONFIG} --leader-elect=false --secure-port 0");
        Daemon::start(&format!(
            "kube-controller-manager {common} --root-ca-file /pki/ca.crt --controllers \
             daemonset,deployment,replicaset,statefulset,job,garbagecollector,serviceaccount,\
             root-ca-cert-publisher,persistentvolume-binder,pvc-protection,nodelifecycle --node-monitor-grace-period 1h"
        ))?;
        Daemon::start(&format!("kube-scheduler {common}"))?;
        // The taint is the one that GPU pools usually have.
        let kubelet = Daemon::start(&format!(
            "kubelet --kubeconfig {KUBECONFIG} --config /node/kubelet.yaml --node-ip {NODE_IP} \
             --housekeeping-interval 1m --hostname-override {NODE} \
             --register-with-taints nvidia.com/gpu=present:NoSchedule"
        ))?;
        cluster.register_plugins()?;
        Ok((
            cluster,
            Daemons {
                api_server,
                kubelet,
            },
        ))
    }

    /// On a busy host, the server can give up on its own start.
    pub fn await_api_server(&self, server: &mut Daemon) -> Result<()> {
        eventually(|| {
            server.revive()?;
            self.call(Method::GET, "/readyz", Vec::new()).map(drop)
        })
    }

    pub fn register_plugins(&self) -> Result<()> {
        for plugin in hardware::plugins() {
            eventually(|| self.runtime.block_on(plugin.register())).context(plugin.resource)?;
        }
        Ok(())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.call(
            Method::GET,
            path,
            Vec::new(),
        )?)?)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, Vec::new()).map(drop)
    }

    /// Creates an object, as soon as its namespace has the service account that pods need.
    pub fn create(&self, object: &Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let mut path = format!(
            "/{}/{version}",
            if version == "v1" { "api" } else { "apis" }
        );
        if let Some(namespace) = object["metadata"]["namespace"].as_str() {
            let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
            eventually(|| self.get(&account))?;
            path += &format!("/namespaces/{namespace}");
        }
        path += &format!("/{kind}{}", if kind.ends_with('s') { "es" } else { "s" });
        self.call(Method::POST, &path, serde_json::to_vec(object)?)
            .map(drop)
    }

    /// The pods that have this label, such as `app=train`.
    pub fn pods(&self, label: &str) -> Result<Vec<Value>> {
        let mut list = self.get(&format!("/api/v1/pods?labelSelector={label}"))?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// The one pod that has this label, if it is in this phase.
    pub fn pod(&self, label: &str, phase: &str) -> Result<Value> {
        let mut pods = self.pods(label)?;
        ensure!(pods.len() == 1, "{} pods have {label}", pods.len());
        let status = &pods[0]["status"];
        ensure!(status["phase"] == phase, "{label} is not {phase}: {status}");
        Ok(pods.remove(0))
    }

    pub fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String> {
        let request = Request::builder().method(&method).uri(path);
        let request = request
            .header("content-type", "application/json")
            .body(body)?;
        let reply = self.runtime.block_on(async {
            let reply = self.client.request_text(request);
            anyhow::Ok(tokio::time::timeout(Duration::from_secs(90), reply).await??)
        });
        reply.with_context(|| format!("{method} {path}"))
    }
}

fn write_credentials() -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "guest");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (key, tokens) = (KeyPair::generate()?, KeyPair::generate()?);
    let server =
        CertificateParams::new([NODE_IP.into(), SERVICE_IP.into()])?.signed_by(&key, &authority)?;
    let cluster =
        json!({ "server": format!("https://{NODE_IP}"), "certificate-authority": "/pki/ca.crt" });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "guest", "cluster": cluster }],
        "users": [{ "name": "admin", "user": { "token": "admin" } }],
        "contexts": [{ "name": "guest", "context": { "cluster": "guest", "user": "admin" } }],
        "current-context": "guest",
    });
    fs::create_dir("/pki")?;
    for (name, contents) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", key.serialize_pem()),
        ("tokens.key", tokens.serialize_pem()),
        ("tokens.pub", tokens.public_key_pem()),
        ("users.csv", "admin,admin,admin,system:masters\n".into()),
        ("kubeconfig", kubeconfig.to_string()),
    ] {
        fs::write(format!("/pki/{name}"), contents)?;
    }
    Ok(())
}
