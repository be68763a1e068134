//! Where the kubelet's socket is.

use std::path::PathBuf;

/// The kubelet's root on most systems, on k0s, and on MicroK8s.
const ROOTS: [&str; 3] = [
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
];

#[derive(Clone, Debug)]
pub struct Settings {
    /// Without it, the usual places under `host_root` are tried.
    pub socket: Option<PathBuf>,
    pub host_root: PathBuf,
    /// Whether a flag or a variable says that this is a Kubernetes node.
    pub is_declared: bool,
}

impl Settings {
    /// Whether a kubelet should answer. On a machine without Kubernetes, that none does is no fault.
    pub fn is_expected(&self) -> bool {
        self.is_declared || ROOTS.iter().any(|root| self.host_root.join(root).exists())
    }

    /// The sockets to try, in order.
    pub(super) fn sockets(&self) -> Vec<PathBuf> {
        let under = |root| self.host_root.join(root).join("pod-resources/kubelet.sock");
        match &self.socket {
            Some(socket) => vec![socket.clone()],
            None => ROOTS.map(under).to_vec(),
        }
    }
}
