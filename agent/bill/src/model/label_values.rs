//! The labels that have a fixed set of values.

macro_rules! label_values {
    ($(#[$attribute:meta])* $name:ident { $($variant:ident = $value:literal),+ }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $value),+
                }
            }
        }
    };
}

label_values! {
    /// `gpu.allocation.state`
    #[derive(serde::Serialize, serde::Deserialize)]
    AllocationState { Allocated = "allocated", Unrequested = "unrequested", Exempt = "exempt", Unknown = "unknown" }
}
label_values! {
    /// `gpu.attribution`
    Attribution { Measured = "measured", Apportioned = "apportioned", Unavailable = "unavailable" }
}
label_values! {
    /// `gpu.sharing`
    Sharing {
        None = "none", Replica = "replica", Mps = "mps", Mig = "mig",
        Fraction = "fraction", Vgpu = "vgpu", Passthrough = "passthrough"
    }
}
label_values! {
    /// The `source` of `gpuledger.source.up`.
    Source { Nvml = "nvml", Tracker = "tracker", Kubelet = "kubelet", KubeApi = "kube_api", Slurm = "slurm", Store = "store" }
}
