//! The checks, in the order in which they run. They share one cluster.

mod accounts;
mod archive;
mod continuity;
mod install;
mod lifecycle;
mod manual;
mod operator;
mod payers;
mod report;
mod sharing;
mod store;
mod unprivileged;

use anyhow::{Context, Result};

use crate::cluster::Cluster;

pub struct Check {
    pub file: &'static str,
    pub name: &'static str,
    pub run: fn(&mut Cluster) -> Result<()>,
    /// Whether it runs without `--full`.
    pub is_smoke: bool,
    /// Whether its failure ends the test.
    pub is_needed: bool,
}

impl Check {
    const fn smoke(self) -> Self {
        Self {
            is_smoke: true,
            ..self
        }
    }

    const fn needed(self) -> Self {
        Self {
            is_needed: true,
            ..self
        }
    }
}

/// The checks of one file, and the earlier ones that all depend on.
pub fn of_file(file: &str) -> Result<Vec<&'static Check>> {
    let last = ALL.iter().rposition(|check| check.file == file);
    let checks = ALL[..=last.with_context(|| format!("no check is in {file}.rs"))?].iter();
    Ok(checks
        .filter(|it| it.file == file || it.is_needed)
        .collect())
}

macro_rules! check {
    ($module:ident::$name:ident) => {
        Check {
            file: stringify!($module),
            name: stringify!($name),
            run: $module::$name,
            is_smoke: false,
            is_needed: false,
        }
    };
}

pub const ALL: &[Check] = &[
    check!(manual::the_manuals_commands_lead_from_the_packaged_chart_and_image_to_a_bill),
    check!(install::the_agent_is_ready_on_a_node_without_a_driver)
        .smoke()
        .needed(),
    check!(install::a_driver_that_comes_late_is_found)
        .smoke()
        .needed(),
    check!(install::the_driver_is_found_in_each_platforms_folder),
    check!(install::the_role_allows_only_what_the_agent_reads),
    check!(install::only_the_charts_quota_admits_its_priority_class),
    check!(install::fargate_and_virtual_nodes_get_no_agent),
    check!(install::the_plain_manifest_is_accepted),
    check!(accounts::pods_start).smoke().needed(),
    check!(accounts::a_pod_older_than_the_agent_is_found).smoke(),
    check!(accounts::time_sliced_pods_have_their_own_use).smoke(),
    check!(accounts::an_idle_pod_has_its_share_and_zeros).smoke(),
    check!(accounts::a_privileged_pod_without_an_allocation_is_unrequested).smoke(),
    check!(accounts::ps_and_doctor_work_through_kubectl_exec).smoke(),
    check!(accounts::metrics_are_served_on_the_pods_address).smoke(),
    check!(report::the_plugin_bills_the_true_busy_time).smoke(),
    check!(report::only_the_role_for_bills_gets_records),
    check!(sharing::time_sliced_mig_is_apportioned),
    check!(sharing::hamis_annotation_outranks_its_token),
    check!(lifecycle::pods_with_short_lives_start).needed(),
    check!(lifecycle::a_finished_job_stops_being_billed),
    check!(lifecycle::an_init_container_is_billed_and_not_accused),
    check!(lifecycle::a_restarted_container_keeps_its_series),
    check!(continuity::a_restart_of_the_kubelet_breaks_no_series),
    check!(continuity::a_restart_of_the_api_server_breaks_no_series),
    check!(continuity::a_pod_recreated_under_its_name_is_a_new_account),
    // Measured series have a gap during a pause, so it comes after the checks that allow none.
    check!(operator::the_driver_can_be_replaced_during_each_modes_pause),
    check!(accounts::no_series_names_the_agents_pod).smoke(),
    check!(install::deleting_the_daemonset_leaves_no_ebpf_program)
        .smoke()
        .needed(),
    check!(store::with_its_parent_mounted_the_agent_starts_where_no_folder_can_be_made),
    check!(store::the_ledger_begins_once_its_folder_can_be_made),
    check!(store::a_rolling_update_under_load_loses_no_held_time),
    check!(store::records_are_served_only_through_a_port_forward),
    check!(store::an_uninstall_closes_the_records_and_keeps_them),
    check!(store::a_folder_that_cant_be_written_stops_no_metrics),
    check!(archive::with_a_default_storage_class_the_chart_has_an_archive),
    check!(archive::a_tenant_can_read_neither_and_cant_pose_as_the_archive),
    check!(archive::nobody_asks_a_tenant_that_poses_as_an_agent_or_the_archive),
    check!(archive::the_bill_outlives_the_agent_its_folder_and_a_kill_of_the_archive),
    check!(archive::an_uninstall_keeps_the_archives_volume),
    check!(payers::claims_and_corrected_labels_are_billed),
    check!(unprivileged::capabilities_with_nvidias_runtime_lose_nothing),
    check!(unprivileged::capabilities_alone_lose_only_nvml),
];
