//! Which version of dcgm-exporter to stand in for.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DcgmNames {
    /// The names up to dcgm-exporter 4.8, which most readers use
    Legacy,
    /// The names and units from dcgm-exporter 4.9
    #[value(name = "4.9")]
    V4_9,
}
