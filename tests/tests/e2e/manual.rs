//! The manual's links lead somewhere, and its month closes. The guests run the guides' commands.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpuledger_tests::{binaries, link, made_up_month};

use crate::report::command::{Desk, Outcome};

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = ["", "docs", "docs/reference"]
        .into_iter()
        .flat_map(|it| fs::read_dir(root.join(it)).unwrap().flatten());
    let (mut links, mut broken) = (0, Vec::new());
    for page in files
        .map(|it| it.path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
    {
        let text = fs::read_to_string(&page).unwrap();
        for target in text
            .split("](")
            .skip(1)
            .map(|it| it.split(')').next().unwrap())
            .filter(|it| !it.starts_with("http"))
        {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_it = |heading: &str| {
                let words = heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-");
                words
                    .chars()
                    .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
                    .eq(anchor.chars())
            };
            let has_heading = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|it| it.starts_with('#') && is_it(it))
            };
            broken.extend(
                (!file.exists() || !anchor.is_empty() && !has_heading())
                    .then(|| format!("{target} in {}", page.display())),
            );
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_walk_through_a_months_close_runs_on_the_made_up_month() {
    let (desk, page) = (Desk::new(), include_str!("../../../docs/billing.md"));
    desk.write("state/log", made_up_month());
    desk.write("rates.yaml", include_str!("../../../deploy/rates.yaml"));
    link(binaries::agent(), &desk.path("gpuledger"));
    let blocks = page.split("\n## ").nth(1).unwrap().split("```sh\n").skip(1);
    let script = String::from_iter(blocks.map(|it| it.split("```").next().unwrap()));
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-ec", &script.replace("--month last", "--month 2026-11")])
        .current_dir(desk.path(""));
    shell
        .env_clear()
        .env("PATH", desk.path(""))
        .env("GPULEDGER_STATE_DIR", "state");
    assert!(Outcome::of(shell).text().contains("PEAK HELD"));
    for file in ["statements/Vision.html", "month.csv", "month.json"] {
        assert!(
            fs::read_to_string(desk.path(file))
                .unwrap()
                .contains("Vision"),
            "{file}"
        );
    }
}
