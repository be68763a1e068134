use serde_json::{Value, json};

use super::*;

fn describe(cgroup: Cgroup) -> Value {
    match cgroup.scope {
        Scope::Pod {
            uid,
            container: Some(id),
        } => json!({"kind": "pod", "pod_uid": uid, "container_id": id}),
        Scope::Pod {
            uid,
            container: None,
        } => json!({"kind": "pod", "pod_uid": uid}),
        Scope::Slurm(job) => json!({"kind": "slurm", "slurm_job_id": job}),
        Scope::Container(id) => json!({"kind": "container", "container_id": id}),
        Scope::Unit(unit) => json!({"kind": "systemd", "unit": unit}),
        Scope::Host => json!({"kind": "host"}),
    }
}

#[test]
fn every_recorded_shape_names_its_owner() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/fixtures/cgroups.jsonl"
    );
    let cases = std::fs::read_to_string(path).unwrap();
    assert!(cases.lines().count() > 30);
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let owner = from_file(case["cgroup_file"].as_str().unwrap().as_bytes());
        assert_eq!(describe(owner), case["expect"], "{}", case["name"]);
    }
}

#[test]
fn a_pod_cannot_pose_as_another_through_a_subgroup() {
    let (real, fake) = ("a".repeat(32), "b".repeat(32));
    let (id, fake_id) = ("c".repeat(64), "d".repeat(64));
    let owner = from_path(&format!("/kubepods/pod{real}/{id}/pod{fake}/{fake_id}"));
    assert_eq!(
        describe(owner),
        json!({"kind": "pod", "pod_uid": real, "container_id": id})
    );
}

#[test]
fn lookalikes_are_not_owners() {
    for (path, owner) in [
        (
            "/system.slice/slurmstepd.scope/system",
            Scope::Unit("slurmstepd.scope".into()),
        ),
        ("/init.scope", Scope::Host),
        ("/../session-4.scope", Scope::Host),
        (
            "/user.slice/user-7.slice/user@7.service/slurm/job_5",
            Scope::Host,
        ),
        ("/batch/job_17", Scope::Host),
        (
            "/user.slice/user-7.slice/user@7.service/app.slice/term.scope",
            Scope::Host,
        ),
        (
            "/user.slice/user-7.slice/user@7.service/app.slice/llm.service",
            Scope::Unit("llm.service".into()),
        ),
    ] {
        assert_eq!(from_path(path).scope, owner, "{path}");
    }
}

#[test]
fn the_user_is_the_hosts_and_cannot_be_chosen() {
    let docker = format!("docker-{}.scope", "c".repeat(64));
    for (paths, user) in [
        ("/user.slice/user-1001.slice/session-4.scope", Some(1001)),
        ("/../user@7.service/app.slice/llm.service", Some(7)),
        (
            "/user.slice/user-7.slice/user@7.service/user-0.slice",
            Some(7),
        ),
        (
            &format!("/user.slice/user-7.slice/user@7.service/{docker}"),
            Some(7),
        ),
        (
            &format!("/system.slice/{docker}/user.slice/user-7.slice"),
            None,
        ),
        ("/lxc.payload.box/user.slice/user-7.slice", None),
        (
            "/user.slice /user.slice/user-7.slice/session-1.scope",
            Some(7),
        ),
        (
            "/slurm/uid_5120/job_6/step_0 /user.slice/user-0.slice",
            Some(5120),
        ),
        ("/system.slice/llm.service", None),
    ] {
        assert_eq!(from_paths(paths.split(' ')).user, user.map(Uid), "{paths}");
    }
}

#[test]
fn a_user_or_a_guest_cannot_pose_as_a_pod_or_a_job() {
    let (uid, id) = ("a".repeat(32), "c".repeat(64));
    let poser = from_path(&format!(
        "/user.slice/user-7.slice/user@7.service/pod{uid}/{id}"
    ));
    assert_eq!(
        (poser.scope, poser.user),
        (Scope::Container(ContainerId(id.into())), Some(Uid(7)))
    );
    let guest = from_path("/lxc.payload.box/slurm/uid_0/job_5");
    assert_eq!(
        (guest.scope, guest.job),
        (
            Scope::Container(ContainerId("box".into())),
            Some(Job::Slurm("5".into()))
        )
    );
}

#[test]
fn each_schedulers_job_is_found_in_any_hierarchy() {
    let pod = format!("/kubepods/pod{}/{}", "a".repeat(32), "c".repeat(64));
    let slot = "condor_var_lib_condor_execute_slot1_12@gpu3.example.org";
    for (paths, job) in [
        ("/pbspro.service/jobid/640.head", "640.head"),
        (
            "/system.slice/pbs.service /pbs_jobs.service/jobid/7[2].head",
            "7[2].head",
        ),
        (r"/pbspro.slice/pbspro-7\x5b2\x5d.a\x2db.slice", "7[2].a-b"),
        ("/pbspro/640.head", "640.head"),
        ("/torque/640.head", "640.head"),
        ("/lsf/cluster1/job.311.4242.1700000000", "311"),
        ("/lsf/cluster1/job.311[5].4242.1700000000", "311[5]"),
        (&format!("/htcondor/{slot}"), "slot1_12@gpu3.example.org"),
        (
            &format!("/system.slice/condor.service/htcondor/{slot}.slice/{slot}.scope"),
            "slot1_12@gpu3.example.org",
        ),
        (&format!("{pod} {pod}/lsf/c/job.9.1.1"), "9"),
    ] {
        assert_eq!(
            from_paths(paths.split(' ')).job,
            Some(Job::Batch(job.into())),
            "{paths}"
        );
    }
    for path in [
        "/pbspro.service/jobid",
        "/pbspro.service/jobid/orphan",
        "/system.slice/condor.service",
        "/user.slice/user-7.slice/user@7.service/pbspro/640.head",
    ] {
        assert_eq!(from_path(path).job, None, "{path}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn no_bytes_below_a_container_change_its_owner(below: Vec<u8>) {
        let (uid, id) = ("a".repeat(32), "c".repeat(64));
        from_file(&below);
        let file = [format!("0::/kubepods/pod{uid}/{id}/").as_bytes(), &below].concat();
        let owner = json!({"kind": "pod", "pod_uid": uid, "container_id": id});
        assert_eq!(describe(from_file(&file)), owner);
    }
}

#[test]
fn a_process_of_a_login_user_is_that_users_outside_containers_and_jobs() {
    let (session, docker) = (
        "/user.slice/user-2003.slice/session-1.scope",
        "c".repeat(64),
    );
    let hub = "/system.slice/jupyter-ada-singleuser.service";
    for (path, runs_as, user) in [
        (hub, 2000, Some(2000)),
        (hub, 1_234_500_001, Some(1_234_500_001)),
        (hub, 0, None),
        (hub, 998, None),
        (hub, 65_534, None),
        ("/", 2000, Some(2000)),
        (session, 2004, Some(2004)),
        (session, 0, Some(2003)),
        (session, 100_005, Some(2003)),
        (&format!("/system.slice/docker-{docker}.scope"), 1000, None),
        (
            &format!("/kubepods/pod{}/{docker}", "a".repeat(32)),
            1000,
            None,
        ),
        ("/slurm/uid_5120/job_6", 2004, Some(5120)),
    ] {
        let found = run_as(from_path(path), Uid(runs_as)).user;
        assert_eq!(found, user.map(Uid), "{runs_as} in {path}");
    }
}

#[test]
fn a_schedulers_task_has_one_owner_under_both_versions_of_cgroups() {
    let task = "4f1e0c1a-77b2-4c1e-9d55-0a6c2f1b9e01.train";
    let pod = format!("/kubepods/pod{}/{}", "a".repeat(32), "c".repeat(64));
    let nomad = format!("/nomad.slice/share.slice/{task}.scope");
    for (v1, v2) in [
        (format!("/system.slice/nomad.service /nomad/{task}"), &nomad),
        (
            format!("/nomad/shared/{task} /system.slice/nomad.service"),
            &nomad,
        ),
        (
            format!("{pod} /slurm/uid_7/job_51/step_0"),
            &format!("{pod}/slurmstepd.scope/job_51"),
        ),
    ] {
        assert_eq!(from_paths(v1.split(' ')), from_path(v2), "{v1}");
    }
}
